# Written by ratewatch envoy-config. Run it with:
#   envoy --config-path FILE --component-log-level ext_proc:error
static_resources:
  listeners:
    - address: {socket_address: {address: "127.0.0.1", port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # Without these two, a client can choose its own address.
                use_remote_address: true
                xff_num_trusted_hops: 0
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: upstream}
                http_filters:
                  # Put this first: before authentication and rate limits, so that it sees what they refuse, and before the router.
                  - name: ratewatch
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
                      request_attributes: ["request.time", "source.address", "xds.route_name"]
                      forward_rules:
                        allowed_headers:
                          patterns:
                            - exact: ":authority"
                            - exact: ":method"
                            - exact: ":path"
                            - exact: "x-request-id"
                            - exact: "x-api-key"
                            - exact: "authorization"
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: "127.0.0.1", port_value: 8000}}}
    - name: ratewatch
      # Out of reach on purpose: when this buffer fills, Envoy stops reading users' uploads.
      per_connection_buffer_limit_bytes: 1073741824
      # Bounds Envoy's memory while ratewatch is stuck. Requests beyond it pass unseen.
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
              - endpoint: {address: {socket_address: {address: "127.0.0.1", port_value: 9002}}}
