# Shows a Gateway's requests to the chart's central ratewatch. Needs Envoy Gateway 1.9 or later.
# It sends plain text, so install the chart with --set config.insecure=true.
# Change the Gateway's name, and its namespace in both places.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: ratewatch
  namespace: default
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  extProc:
    - backendRefs:
        - {name: ratewatch, namespace: ratewatch, port: 9002}
      shadowMode: true # requests do not wait for ratewatch
      failOpen: true # nor fail while it is down
      processingMode:
        request:
          attributes: [request.time, source.address, xds.route_name]
        # With nothing to send for the response, some Envoys reset the stream before it is read.
        response: {}
      backendSettings:
        # At the default 32 KiB, a frozen ratewatch would stall users' uploads.
        connection: {bufferLimit: 1Gi}
        # What bounds Envoy's memory instead.
        circuitBreaker: {maxParallelRequests: 4096, maxPendingRequests: 4096}
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata:
  name: envoy-gateway
  namespace: ratewatch
spec:
  from:
    - {group: gateway.envoyproxy.io, kind: EnvoyExtensionPolicy, namespace: default}
  to:
    - {group: "", kind: Service, name: ratewatch}
