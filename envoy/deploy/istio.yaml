# Shows an Istio ingress gateway's requests to the chart's central ratewatch.
# It sends plain text, so install the chart with --set config.insecure=true.
# The filter and cluster are those of `ratewatch envoy-config` for the default settings.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ratewatch
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    # Istio's own cluster has no limit on streams, so a frozen ratewatch would fill the gateway's memory.
    - applyTo: CLUSTER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value:
          name: ratewatch
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          wait_for_warm_on_init: false # the gateway starts without waiting for this name
          per_connection_buffer_limit_bytes: 1073741824
          circuit_breakers:
            thresholds: [{max_requests: 4096, max_pending_requests: 4096}]
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: {http2_protocol_options: {}}
          load_assignment:
            cluster_name: ratewatch
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: ratewatch.ratewatch.svc.cluster.local, port_value: 9002}
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter: {name: envoy.filters.network.http_connection_manager}
      patch:
        operation: INSERT_FIRST # so that it sees what authentication and rate limits refuse
        value:
          name: ratewatch
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            observability_mode: true # requests never wait for ratewatch
            failure_mode_allow: true # nor fail when it is down
            grpc_service:
              envoy_grpc: {cluster_name: ratewatch, skip_envoy_headers: true}
            processing_mode:
              request_header_mode: SEND
              response_header_mode: SKIP
              response_trailer_mode: SEND # Envoy 1.37 and 1.38 drop fast requests unless something may follow
            request_attributes: [request.time, source.address, xds.route_name]
            forward_rules:
              allowed_headers:
                patterns:
                  - exact: ":authority"
                  - exact: ":method"
                  - exact: ":path"
                  - exact: x-request-id
                  - exact: x-api-key
                  - exact: authorization
