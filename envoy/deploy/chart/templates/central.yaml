{{- if eq .Values.mode "central" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "ratewatch.name" . }}-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "ratewatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ratewatch.selector" . | nindent 8 }}
        {{- /* A mesh proxy in between would add a stream's cost and its own limits. */}}
        {{- merge (deepCopy .Values.podLabels) (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- include "ratewatch.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "ratewatch.pod" . | nindent 6 }}
        {{- with include "ratewatch.tlsSecret" . }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
      containers:
        - args: [serve]
          {{- include "ratewatch.container" . | nindent 10 }}
            {{- if include "ratewatch.tlsSecret" . }}
            - {name: tls, mountPath: /etc/ratewatch-tls, readOnly: true}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.central.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.central.storage.size }}}
---
# Each pod's own address, for an Envoy that hashes keys over the pool.
apiVersion: v1
kind: Service
metadata:
  {{- include "ratewatch.metadata" (list . "-pods") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "ratewatch.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 9002}
{{- if .Values.central.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "ratewatch.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9002}]
      from:
        {{- toYaml .Values.central.networkPolicy.from | nindent 8 }}
    - ports:
        - port: 9003
        {{- with .Values.config.public }}
        - port: {{ splitList ":" . | last }}
        {{- end }}
{{- end }}
{{- end }}
