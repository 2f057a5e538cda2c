package api

import (
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	maxBody     = 256 << 10 // bytes of JSON
	defaultPage = "100"
)

func checkQuery(r *http.Request, known []string) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("the query is malformed: percent-encode its values")
	}
	for name, values := range query {
		switch {
		case !slices.Contains(known, name):
			return invalid("%.40q is not a parameter of this route, which takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		case len(values) > 1:
			return invalid("%s is given twice", name)
		}
	}
	return nil
}

func readLimit(r *http.Request) (int, error) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), defaultPage))
	if err != nil || limit < 1 || limit > dispatch.MaxPage {
		return 0, invalid("limit must be from 1 to %d", dispatch.MaxPage)
	}
	return limit, nil
}

func positive(field, text string) (int64, error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < 1 {
		return 0, invalid("%s must be a whole number, 1 or more", field)
	}
	return number, nil
}

// alertTopic begins the topic of one alert's events. The other reserved topics select who hears of them.
const alertTopic = "alert."

// normalTopic spells a key's topic as alerts do, and keeps a raw key that was pasted there out of the store.
// It refuses the topics whose watchers would never hear anything.
func normalTopic(topic string) (string, error) {
	text, isKey := strings.CutPrefix(topic, "key.")
	switch {
	case strings.HasSuffix(topic, ".*"):
		return "", invalid("topic is one whole name, not a pattern: add the watcher to each topic")
	case strings.HasPrefix(topic, alertTopic):
		return "", invalid("topic: one alert cannot be watched; watch its rule, route, key or customer")
	case !isKey:
		return topic, nil
	}
	key, err := rules.ParseKey(text)
	if err != nil {
		return "", invalid("topic: what follows key. is %v", err)
	}
	return "key." + key.String(), nil
}

func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	switch {
	case err != nil:
		return nil, invalid("the body did not arrive whole")
	case len(body) > maxBody:
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body has more than %d bytes", maxBody)
	}
	return body, nil
}

func readJSON[T any](r *http.Request) (value T, err error) {
	body, err := readBody(r)
	if err == nil {
		err = decode(body, &value)
	}
	return value, err
}

// lenient reads as the first version of encoding/json does, but with errors that always say where.
var lenient = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// decode refuses unknown fields, and quotes no value, which may be a secret.
func decode[T any](body []byte, into *T) error {
	// Syntax comes first, since a missing quote makes a value part of a name.
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](json.Unmarshal(body, new(jsontext.Value), lenient)); ok {
		return invalid("the body is not one whole JSON object, or nests too deeply: see byte %d", syntax.ByteOffset+1)
	}
	err := json.Unmarshal(body, into, lenient, json.RejectUnknownMembers(true))
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field := strings.Join(slices.Collect(wrong.JSONPointer.Tokens()), ".")
	if errors.Is(err, json.ErrUnknownName) {
		return invalid("unknown field %.100q", field)
	}
	return invalid("%.100s must be %s", cmp.Or(field, "the body"), jsonKind(wrong.GoType))
}

func jsonKind(want reflect.Type) string {
	switch kind := want.Kind(); {
	case kind == reflect.Float64, want == reflect.TypeFor[jsonv1.Number]():
		return "a number"
	case kind == reflect.Int64:
		return "a whole number"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.String:
		return "text"
	default:
		return "an object"
	}
}
