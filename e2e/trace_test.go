package e2e

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

// collector takes spans over OTLP.
type collector struct {
	collectorv1.UnimplementedTraceServiceServer
	address string
	t       *testing.T

	mu    sync.Mutex
	spans map[string][]*tracev1.Span // by service
}

func startCollector(t *testing.T) *collector {
	listener, server := harness.Listen(t), grpc.NewServer()
	c := &collector{address: listener.Addr().String(), t: t, spans: map[string][]*tracev1.Span{}}
	collectorv1.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return c
}

func (c *collector) Export(_ context.Context, request *collectorv1.ExportTraceServiceRequest) (*collectorv1.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() != "service.name" {
				continue
			}
			service := attribute.GetValue().GetStringValue()
			for _, scope := range resource.GetScopeSpans() {
				c.spans[service] = append(c.spans[service], scope.GetSpans()...)
			}
		}
	}
	return &collectorv1.ExportTraceServiceResponse{}, nil
}

func (c *collector) of(service string) []*tracev1.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans[service])
}

func (c *collector) await(service, what string, match func(*tracev1.Span) bool) (found *tracev1.Span) {
	c.t.Helper()
	harness.Await(c.t, func() error {
		spans := c.of(service)
		at := slices.IndexFunc(spans, match)
		if at < 0 {
			return fmt.Errorf("%s has sent no span of %s, only %v", service, what, spans)
		}
		found = spans[at]
		return nil
	})
	return found
}

// environment has a node export its spans under a service's name.
func (c *collector) environment(service string) []string {
	return []string{
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://" + c.address, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
		"OTEL_BSP_SCHEDULE_DELAY=50", "OTEL_SERVICE_NAME=" + service,
	}
}

// trace has Envoy sample every request that does not say otherwise.
func (c *collector) trace(config *harness.EnvoyConfig) {
	config.Manager().Set("tracing.provider", `
name: envoy.tracers.opentelemetry
typed_config:
  "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
  service_name: envoy
  grpc_service: {envoy_grpc: {cluster_name: collector}}`)
	config.At("static_resources.clusters").Prepend(`
name: collector
load_assignment: {cluster_name: collector, endpoints: ` + harness.Endpoints(c.t, c.address) + `}
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    explicit_http_config: {http2_protocol_options: {}}`)
	config.Set("layered_runtime.layers", "[{name: fast, static_layer: {tracing.opentelemetry.flush_interval_ms: 50}}]")
}

func TestEnvoySpanAlertAndDeliveryAreLinkedAcrossARestart(t *testing.T) {
	t.Parallel()
	spans := startCollector(t)
	var accepting atomic.Bool
	attempts := make(chan *harness.Hook, 100)
	endpoint := harness.ServeHooks(t, func(hook *harness.Hook) int {
		status := http.StatusServiceUnavailable
		if accepting.Load() {
			status = http.StatusOK
		}
		attempts <- hook
		return status
	})
	node := harness.NewNode(t)
	node.Env = spans.environment("first")
	node.Configure(limitOfTwo + endpoint.Channel())
	node.Start()
	config := node.EnvoyConfig(harness.StartUpstream(t))
	spans.trace(config)
	envoy := config.Start()

	envoy.Send(2, load.WithKey("offender"), http.StatusOK)
	node.AwaitRequests(2)
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	envoy.Send(1, keyed("offender", "/", "traceparent: 00-"+traceID+"-00f067aa0ba902b7-01"), http.StatusOK)

	request := spans.await("first", "the request", func(span *tracev1.Span) bool {
		return hex.EncodeToString(span.GetTraceId()) == traceID && span.GetKind() == tracev1.Span_SPAN_KIND_SERVER
	})
	spans.await("envoy", "the request's parent", func(span *tracev1.Span) bool {
		return bytes.Equal(span.GetSpanId(), request.GetParentSpanId())
	})
	linked := func(name string) func(*tracev1.Span) bool {
		return func(span *tracev1.Span) bool {
			return strings.Contains(span.GetName(), name) && slices.ContainsFunc(span.GetLinks(), func(link *tracev1.Span_Link) bool {
				return bytes.Equal(link.GetTraceId(), request.GetTraceId())
			})
		}
	}
	spans.await("first", "the alert", func(span *tracev1.Span) bool {
		return strings.Contains(span.GetName(), "alert") && bytes.Equal(span.GetParentSpanId(), request.GetSpanId())
	})
	spans.await("first", "the refused delivery", linked("deliver"))
	require.Contains(t, string((<-attempts).Body), traceID)

	require.NoError(t, node.Stop())
	accepting.Store(true)
	node.Env = spans.environment("second")
	node.Start()
	spans.await("second", "the accepted delivery", linked("deliver"))
}
