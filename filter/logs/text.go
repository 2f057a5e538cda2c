package logs

import (
	"strings"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	errNotEnvoy  = badLine("not a line of Envoy's access log")
	errNotCommon = badLine("not a line of the common or combined format")
)

// unescape turns the escapes of nginx and Apache into those of a URL, which give the same path.
var unescape = strings.NewReplacer(`\x`, "%", `\"`, "%22", `\\`, "%5C")

// envoyLine reads Envoy's default format, and Istio's, which has more fields in the middle and at the end:
//
//	[time] "request" status ... received sent duration upstream-time "forwarded-for" "agent" "id" "host" "upstream"
//	  cluster upstream-local downstream-local downstream-remote server-name route
func (l *layout) envoyLine(line string, into entry) error {
	stamped, opens := strings.CutPrefix(line, "[")
	rest, ok := request(stamped, into)
	if !opens || !ok {
		return errNotEnvoy
	}
	if !l.Needs.Has(rules.NeedsAddress | rules.NeedsHost | rules.NeedsRoute) {
		return nil
	}
	for numbers := 0; rest != "" && (numbers < 3 || rest[0] != '"'); {
		var word string
		if word, rest = token(rest); word != "" && isDigit(word[0]) {
			numbers++
		}
	}
	var quoted [4]string
	rest = strings.TrimPrefix(rest, `"`)
	for i := range quoted {
		quoted[i], rest, _ = strings.Cut(rest, `" "`) // an agent may hold quotes, which Envoy does not escape
	}
	into[forwardedField], into[hostField] = given(quoted[0]), given(quoted[3])
	var tail [6]string
	_, rest, _ = strings.Cut(rest, `" `)
	for i := range tail {
		tail[i], rest = token(rest)
	}
	if strings.Contains(tail[3], ":") { // an address with its port, and not something that the operator added
		into[addressField], into[proxyRouteField] = tail[3], given(tail[5])
	}
	return nil
}

// commonLine reads the common format and those that extend it:
//
//	virtual-host? address identity user [time] "request" status bytes "referer" "agent" "forwarded-for"
func (l *layout) commonLine(line string, into entry) error {
	who, stamped, _ := strings.Cut(line, " [")
	rest, ok := request(stamped, into)
	if !ok {
		return errNotCommon
	}
	address, who := token(who)
	identity, user := token(who)
	if identity != "-" && filter.ParseAddress(identity).IsValid() {
		into[hostField], address = address, identity
		_, user = token(user)
	}
	into[addressField], into[userField] = address, given(strings.Trim(user, `"`))
	if strings.Contains(into[requestField], `\`) {
		into[requestField] = unescape.Replace(into[requestField])
	}
	if l.Needs.Has(rules.NeedsAddress) {
		for range 4 {
			into[receivedField], rest = token(rest)
		}
		into[receivedField] = given(into[receivedField])
	}
	return nil
}

// request reads the part that the two formats share: time] "request" status
func request(text string, into entry) (rest string, ok bool) {
	if into[timeField], rest, ok = strings.Cut(text, "] "); !ok || !strings.HasPrefix(rest, `"`) {
		return "", false
	}
	into[requestField], rest = token(rest)
	status, rest := token(rest)
	into[statusField] = given(status)
	return rest, status == "-" || status != "" && isDigit(status[0])
}

// token takes a word, or the text between quotes. Envoy escapes nothing, so only a quote before a space closes.
func token(text string) (word, rest string) {
	if !strings.HasPrefix(text, `"`) {
		word, rest, _ = strings.Cut(text, " ")
		return word, rest
	}
	for end := 1; ; end++ {
		next := strings.IndexByte(text[end:], '"')
		if next < 0 {
			return text[1:], ""
		}
		end += next
		if end+1 == len(text) {
			return text[1:end], ""
		}
		if escapes := end - len(strings.TrimRight(text[:end], `\`)); text[end+1] == ' ' && escapes%2 == 0 {
			return text[1:end], text[end+2:]
		}
	}
}

// given takes the dash that logs write for an absent value as absent.
func given(value string) string {
	if value == "-" {
		return ""
	}
	return value
}

func isDigit(c byte) bool { return c-'0' <= 9 }
