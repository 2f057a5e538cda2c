# Written by ratewatch envoy-config. Run it with:
#   envoy --config-path FILE --component-log-level ext_proc:error
static_resources:
  listeners:
    - address: {socket_address: {address: "0.0.0.0", port_value: 8080}}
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
                        initial_metadata:
                          - {key: x-ratewatch-hash-1, value: "%REQ(x-api-key)%"}
                          - {key: x-ratewatch-hash-2, value: "%REQ(authorization)%"}
                          - {key: x-ratewatch-hash-3, value: "%REQ(:path)% %DOWNSTREAM_REMOTE_ADDRESS%"}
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
              - endpoint: {address: {socket_address: {address: "backend", port_value: 80}}}
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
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
          # Sends each key to one member. Needs Envoy 1.37 or later.
          hash_policy:
            - terminal: true
              header:
                header_name: x-ratewatch-hash-1
                regex_rewrite: {pattern: {regex: "^(?:[A-Za-z]+[ \\t]+)?\"?([^,\"\\s]*)\\C*"}, substitution: '\1'}
            - terminal: true
              header:
                header_name: x-ratewatch-hash-2
                regex_rewrite: {pattern: {regex: "^(?:[A-Za-z]+[ \\t]+)?\"?([^,\"\\s]*)\\C*"}, substitution: '\1'}
            - terminal: true
              header:
                header_name: x-ratewatch-hash-3
                regex_rewrite: {pattern: {regex: "^(?:\\C*?(?:[?&]api_key)=\"?([^&;\" ]+)\\C*|\\C* )"}, substitution: '\1'}
      lb_policy: MAGLEV
      common_lb_config: {healthy_panic_threshold: {value: 0}}
      health_checks:
        - {grpc_health_check: {}, interval: 1s, no_traffic_interval: 1s, timeout: 1s, unhealthy_threshold: 2, healthy_threshold: 1}
      load_assignment:
        cluster_name: ratewatch
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: "ratewatch", port_value: 9002}}}
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
