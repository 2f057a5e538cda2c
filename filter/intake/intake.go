// Package intake is the gRPC server that Envoy talks to: ext_proc, the access log and health on one address.
package intake

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"time"

	als "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	proc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/accesslog"
	"github.com/ratewatch/ratewatch/filter/extproc"
	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
)

const (
	// window must stay under Envoy's connection buffer. With a larger one, Envoy fills that buffer while
	// ratewatch is frozen, and then stops reading users' uploads.
	window = 512 << 10
	// Workers keep their grown stacks from one stream to the next. Streams beyond them get new goroutines.
	// They take turns, so with many more than a portion needs, each finds its stack gone from the cache.
	workersPerCore, maxWorkers = 64, 256
	// maxMessage leaves room for buffered bodies. gRPC fails a stream with a larger message by itself.
	maxMessage  = 64 << 20
	maxMetadata = 1 << 20

	// In a drain, streams that would never end are ended with OK after releaseAfter, which lets what is on
	// its way arrive. Those that must not end early are cut after stopAfter.
	releaseAfter = 100 * time.Millisecond
	stopAfter    = 3 * time.Second
)

// The types in Options and Stats.
type (
	// Engine judges requests. It is *rules.Engine.
	Engine = feed.Engine
	// Fault is a piece of Envoy's configuration that was refused.
	Fault = feed.Fault
	// KeylessRoute is a named route whose requests never had a key.
	KeylessRoute = feed.KeylessRoute
)

// Options are what a server works with. All are required.
type Options struct {
	Engine Engine
	Filter *filter.Filter
	Log    *slog.Logger
	Meter  metric.Meter
	Tracer trace.Tracer
}

// Stats are the facts from which first mistakes are explained.
type Stats struct {
	feed.Stats
	EverConnected bool  // an Envoy has sent something, which it first does on its first request
	Connections   int64 // Envoy's, now
}

// Server is safe for concurrent use.
type Server struct {
	feed    *feed.Feed
	envoys  *envoys
	grpc    *grpc.Server
	health  *health.Server
	metrics metric.Registration
}

// Listen binds the address. Serve must follow, if only with a cancelled context to let the address go.
func Listen(ctx context.Context, settings Settings, with Options) (*Server, error) {
	if err := settings.Validate(); err != nil {
		return nil, err
	}
	options := tuning()
	if settings.TLS != nil {
		credentials, err := settings.TLS.credentials(with.Log)
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.Creds(credentials))
	}
	endpoint, _ := settings.Endpoint() // validated above
	listener, err := listen(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	s := &Server{feed: feed.New(with.Engine, with.Filter, with.Log, with.Tracer), envoys: &envoys{Listener: listener}, health: health.NewServer()}
	if s.metrics, err = s.export(with.Meter); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.grpc = grpc.NewServer(options...)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.register(proc.ExternalProcessor_ServiceDesc, extproc.New(s.feed, settings.HoldStreams).Serve)
	s.register(als.AccessLogService_ServiceDesc, func(stream grpc.ServerStream) { accesslog.Serve(s.feed, stream) })
	return s, nil
}

func tuning() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(wire.Codec()),
		grpc.NumStreamWorkers(uint32(min(workersPerCore*runtime.GOMAXPROCS(0), maxWorkers))),
		grpc.StaticConnWindowSize(window),
		grpc.StaticStreamWindowSize(window),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxHeaderListSize(maxMetadata),
		grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(stopAfter), // a drain waits for handshakes
		// By default gRPC hangs up on a peer that pings more often than every five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
	}
}

// register serves the one stream of a generated service with a handler that cannot fail.
func (s *Server) register(service grpc.ServiceDesc, serve func(grpc.ServerStream)) {
	method := service.Streams[0]
	method.Handler = func(_ any, stream grpc.ServerStream) error {
		defer s.feed.Recover()
		noteEnvoy(stream.Context())
		serve(stream)
		return nil
	}
	service.Streams = []grpc.StreamDesc{method}
	s.grpc.RegisterService(&service, nil)
	s.health.SetServingStatus(service.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
}

// Serve runs until the context ends, and then drains for at most three seconds. Once it has returned, the
// engine hears of no more requests.
func (s *Server) Serve(ctx context.Context) error {
	failed := make(chan error, 1)
	go func() { failed <- s.grpc.Serve(s.envoys) }()
	var err error
	select {
	case err = <-failed:
		s.drain()
	case <-ctx.Done():
		s.drain()
		if err = <-failed; errors.Is(err, grpc.ErrServerStopped) { // before it had begun to serve
			err = nil
		}
	}
	return errors.Join(err, s.metrics.Unregister())
}

func (s *Server) drain() {
	s.health.Shutdown()
	defer time.AfterFunc(releaseAfter, s.feed.Release).Stop()
	defer time.AfterFunc(stopAfter, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()
}

// Addr gives the address that was bound.
func (s *Server) Addr() net.Addr { return s.envoys.Addr() }

// SetFilter changes how requests are read, on a reload.
func (s *Server) SetFilter(with *filter.Filter) { s.feed.SetFilter(with) }

// Connected reports whether any Envoy is connected. It is one atomic read.
func (s *Server) Connected() bool { return s.envoys.open.Load() > 0 }

// Stats gives the figures so far.
func (s *Server) Stats() Stats {
	return Stats{Stats: s.feed.Stats(), EverConnected: s.envoys.ever.Load(), Connections: s.envoys.open.Load()}
}
