# central: ratewatch behind a Service, for Envoys that run elsewhere.
# sidecar: a Deployment of Envoy, with a ratewatch in each pod.
mode: central

# More than one needs config.fleet.
replicas: 1

# Build it from envoy/deploy/Dockerfile and push it to your registry.
image:
  repository: ratewatch
  tag: "" # default: the chart's appVersion
imagePullSecrets: []

# ratewatch's configuration file. The chart sets listen, admin, data_dir, token and tls.
# Write a secret as ${NAME}, and supply it through env or envFrom.
config: {}
env: []
envFrom: []

# More files for ratewatch, such as a table of plans.
volumes: []
volumeMounts: []

# A Secret whose key "token" is the API token of every replica.
# Default: the chart makes one and keeps it over upgrades.
tokenSecret: ""

# In sidecar mode, leave memory without a limit: a container that is killed makes its pod unready.
resources:
  requests: {cpu: 250m, memory: 256Mi}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

central:
  # Kubernetes refuses to change these in an upgrade: edit the PersistentVolumeClaims instead.
  storage:
    size: 5Gi
    className: "" # default: the cluster's
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS on the gRPC port.
  # Default: the chart makes one, and another for Envoy, and keeps them over upgrades.
  # For plain text, set config.insecure to true.
  tlsSecret: ""
  # Who may reach the gRPC port, in a cluster that enforces such policies.
  networkPolicy:
    enabled: true
    from:
      - podSelector: {} # the release's own namespace
      - namespaceSelector:
          matchExpressions:
            - {key: kubernetes.io/metadata.name, operator: In, values: [envoy-gateway-system, istio-system]}

sidecar:
  envoyImage: envoyproxy/envoy:v1.40.2
  # Envoy's whole configuration, as text. Required.
  envoyConfig: ""
  # The port on which that configuration listens.
  port: 8080
  envoyResources: {}
