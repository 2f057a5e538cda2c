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
	prefix, rest, ok := request(line, into)
	if !ok || prefix != "" && !hasFlags(rest) {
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

// hasFlags tells the fields after Envoy's status from the common format's, which are a size and then quotes or nothing.
func hasFlags(rest string) bool {
	flags, rest := token(rest)
	return flags != "" && !isDigit(flags[0]) && rest != "" && rest[0] != '"' && strings.Contains(rest, `" "`)
}

// commonLine reads the common format and those that extend it:
//
//	virtual-host? address identity user [time] "request" status bytes "referer" "agent" "forwarded-for"
func (l *layout) commonLine(line string, into entry) error {
	who, rest, ok := request(line, into)
	if !ok || who == "" {
		return errNotCommon
	}
	client(strings.TrimSuffix(who, " "), into)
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

// client reads what comes before the common format's time. The address is the last word before the identity,
// which is nearly always a dash.
func client(who string, into entry) {
	front, user, dashed := strings.Cut(who, " - ")
	if !dashed {
		front, user = token(who)
		_, user = token(user)
	}
	into[addressField], into[userField] = front, given(strings.Trim(user, `"`))
	last := strings.LastIndexAny(front, " ,")
	if last < 0 {
		return
	}
	before := strings.TrimRight(front[:last+1], " ")
	switch into[addressField] = front[last+1:]; {
	case !filter.ParseAddress(into[addressField]).IsValid():
		into[addressField], _ = token(front)
	case strings.HasSuffix(before, ","):
		into[forwardedField] = front
	default:
		if host := before[strings.LastIndexByte(before, ' ')+1:]; isVirtualHost(host) {
			into[hostField] = host
		}
	}
}

// isVirtualHost tells a name, with its port or without, from the end of a collector's prefix.
func isVirtualHost(word string) bool {
	return len(word) > 1 && strings.Count(word, ":") <= 1 && !strings.ContainsAny(word[len(word)-1:], ":]|")
}

// request reads the part that the two formats share: [time] "request" status. What comes before it is the common
// format's client, or a prefix from kubectl, Docker or syslog, or both.
func request(line string, into entry) (before, rest string, ok bool) {
	end := strings.Index(line, `] "`)
	start := strings.LastIndexByte(line[:max(0, end)], '[')
	if start < 0 {
		return "", "", false
	}
	into[timeField] = line[start+1 : end]
	into[requestField], rest = token(line[end+2:])
	status, rest := token(rest)
	into[statusField] = given(status)
	return line[:start], rest, status == "-" || status != "" && isDigit(status[0])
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
