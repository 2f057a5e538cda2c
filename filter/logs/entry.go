package logs

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/table"
	"github.com/ratewatch/ratewatch/rules"
)

// entry is the text of one line's fields, empty where it has none. After those that are named here come the
// headers and claims that the configured key sources read.
type entry []string

const (
	timeField = iota
	dateField
	keyField
	fingerprintField
	userField
	addressField
	forwardedField // x-forwarded-for as Envoy logs it, with its own peer added
	receivedField  // x-forwarded-for as nginx logs it, without
	routeField
	proxyRouteField
	hostField
	methodField
	pathField
	queryField
	requestField // the whole request line
	statusField
)

// columns are the fields' names in CSV and JSON.
var columns = []table.Column{
	timeField: {Name: "start_time", Required: true, Aliases: []string{
		"timestamp", "time_iso8601", "time_local", "msec", "datetime", "ts", "time", "created_at", "date",
	}},
	dateField:        {Name: "date"},
	keyField:         {Name: "key", Aliases: []string{"api_key"}},
	fingerprintField: {Name: "fingerprint", Aliases: []string{"key_fingerprint"}},
	userField:        {Name: "remote_user"},
	addressField: {Name: "downstream_remote_address", Aliases: []string{
		"downstream_remote_address_without_port", "client_ip", "remote_addr", "remote_address", "remote_ip", "ip", "ip_address",
		"source_ip", "address", "request_client_ip", "request_remote_ip",
	}},
	forwardedField:  {Name: "x_forwarded_for", Aliases: []string{"forwarded_for"}},
	receivedField:   {Name: "http_x_forwarded_for"},
	routeField:      {Name: "route"},
	proxyRouteField: {Name: "route_name"},
	hostField:       {Name: "authority", Aliases: []string{"http_host", "request_host", "host"}},
	methodField:     {Name: "method", Aliases: []string{"request_method", "http_method"}},
	pathField:       {Name: "path", Aliases: []string{"x_envoy_origin_path", "request_uri", "request_path", "uri", "url"}},
	queryField:      {Name: "query", Aliases: []string{"query_string", "args"}},
	requestField:    {Name: "request", Aliases: []string{"request_line"}},
	statusField:     {Name: "response_code", Aliases: []string{"status_code", "status", "http_status", "response_status"}},
}

// nameable are the fields that Options.Columns can give a name.
var nameable = map[string]int{
	"time": timeField, "date": dateField, "key": keyField, "fingerprint": fingerprintField, "ip": addressField,
	"forwarded_for": forwardedField, "route": routeField, "host": hostField, "method": methodField, "path": pathField,
	"query": queryField, "request": requestField, "status": statusField,
}

// carrier is a field that is handed to the filter as a header, so that its key is found as live traffic's is.
type carrier struct {
	field  int
	header string
}

// layout is Options made ready for use.
type layout struct {
	Options
	columns  []table.Column
	sources  filter.Sources
	carriers []carrier
}

func newLayout(options Options) (*layout, error) {
	l := &layout{Options: options, columns: slices.Clone(columns)}
	for _, name := range slices.Sorted(maps.Keys(options.Columns)) {
		field, known := nameable[strings.ToLower(name)]
		if !known {
			return nil, fmt.Errorf("--column: no field is called %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(nameable)), ", "))
		}
		l.columns[field] = table.Column{Name: options.Columns[name], Required: true}
	}
	if options.Filter.Sources()[0].Kind != filter.FromIP {
		l.addSource(keyField, ":key")
	}
	for _, source := range options.Filter.Sources() {
		l.sources = append(l.sources, source)
		if header := source.Header(); header != "" {
			l.carriers = append(l.carriers, carrier{l.addColumn(header, "http_"+header, "headers."+header, "request.headers."+header), header})
		}
		switch source.Kind {
		case filter.FromBasic:
			l.addSource(userField, ":user")
		case filter.FromJWT:
			l.addSource(l.addColumn("jwt_"+source.Name, source.Name), ":"+source.String())
		case filter.FromIP:
			l.Needs |= rules.NeedsAddress
		default:
		}
	}
	return l, nil
}

// addSource makes a field that holds a key by itself the next source, under a name that no real header has.
func (l *layout) addSource(field int, header string) {
	l.sources = append(l.sources, filter.Source{Kind: filter.FromHeader, Name: header})
	l.carriers = append(l.carriers, carrier{field, header})
}

func (l *layout) addColumn(name string, aliases ...string) (field int) {
	l.columns = append(l.columns, table.Column{Name: name, Aliases: aliases})
	return len(l.columns) - 1
}
