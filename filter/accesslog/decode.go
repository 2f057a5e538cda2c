package accesslog

import (
	data "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"

	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// methods are the names of Envoy's RequestMethod, which has no value for any other method.
var methods = [...]string{"", "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}

// decode reads an HTTPAccessLogEntry, and says whether it is the one entry that a request has at its end.
// Envoy can also log a request at its start, at intervals and for each upstream attempt.
func decode(entry string, needs rules.Needs, into *feed.Seen) (final bool) {
	const common, request, response = 1, 3, 4
	final = true
	for f := wire.Of(entry); f.Next(1<<common|1<<request|1<<response, 0); {
		switch f.Number {
		case common:
			final = readCommon(f.Text(), needs, into)
		case request:
			readRequest(f.Text(), into)
		case response:
			into.Status = int(wire.Int(wire.Text(f.Text(), 1), 1))
		}
	}
	return final
}

func readCommon(common string, needs rules.Needs, into *feed.Seen) (final bool) {
	const remoteAddress, startTime, metadata, routeName, intermediate, logType = 2, 5, 17, 19, 27, 33
	final = true
	wanted := wire.Set(1<<startTime | 1<<metadata | 1<<routeName)
	if needs.Has(rules.NeedsAddress) {
		wanted |= 1 << remoteAddress
	}
	for f := wire.Of(common); f.Next(wanted, 1<<intermediate|1<<logType); {
		switch f.Number {
		case remoteAddress:
			into.Peer = wire.Text(wire.Text(f.Text(), 1), 2)
		case startTime:
			into.SetTime(wire.Int(f.Text(), 1), wire.Int(f.Text(), 2))
		case metadata:
			into.Metadata.Encoded = f.Text()
		case routeName:
			into.ProxyRoute = f.Text()
		case intermediate:
			final = final && f.Int() == 0
		case logType:
			kind := f.Int()
			final = final && (kind == int64(data.AccessLogType_DownstreamEnd) || kind == int64(data.AccessLogType_NotSet))
		}
	}
	return final
}

func readRequest(request string, into *feed.Seen) {
	const method, authority, path, forwardedFor, requestID, originalPath, headers = 1, 3, 5, 8, 9, 10, 13
	var original string
	for f := wire.Of(request); f.Next(1<<authority|1<<path|1<<forwardedFor|1<<requestID|1<<originalPath|1<<headers, 1<<method); {
		switch f.Number {
		case method:
			if number := f.Int(); number >= 0 && number < int64(len(methods)) {
				into.Method = methods[number]
			}
		case authority:
			into.Authority = f.Text()
		case path:
			into.Target = f.Text()
		case forwardedFor:
			into.ForwardedFor = f.Text()
		case requestID:
			into.ID = f.Text()
		case originalPath:
			original = f.Text()
		case headers:
			into.AddHeader(wire.Pair(f.Text()))
		}
	}
	if original != "" {
		into.Target = original // the path before a route rewrote it, which is what ext_proc sees
	}
}
