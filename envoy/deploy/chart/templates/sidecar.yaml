{{- if eq .Values.mode "sidecar" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "ratewatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ratewatch.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        {{- include "ratewatch.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "ratewatch.pod" . | nindent 6 }}
        - name: data
          emptyDir: {}
      initContainers:
        # Kubernetes stops a container of this kind after Envoy. A pod is unready
        # while one is down or fails a probe, so it has no probes, and a shell
        # restarts ratewatch inside it.
        - restartPolicy: Always
          command:
            - sh
            - -c
            - |
              trap 'stopping=yes; kill -TERM $!' TERM
              until [ "$stopping" ]; do
                ratewatch serve &
                [ "$stopping" ] && kill -TERM $!
                wait
                [ "$stopping" ] || sleep 1
              done
              wait
          {{- include "ratewatch.container" . | nindent 10 }}
      containers:
        - name: envoy
          image: {{ quote .Values.sidecar.envoyImage }}
          # At Envoy's own level, it logs a line for each request that ratewatch misses.
          command: [envoy, -c, /etc/envoy/envoy.yaml, --disable-hot-restart, --component-log-level, "ext_proc:error"]
          {{- include "ratewatch.confined" . | nindent 10 }}
          resources: {{ toJson .Values.sidecar.envoyResources }}
          ports:
            - {name: proxy, containerPort: {{ .Values.sidecar.port }}}
          readinessProbe:
            tcpSocket: {port: proxy}
            periodSeconds: 2
          lifecycle:
            # Envoy exits at once on SIGTERM, so the Service must forget the pod first.
            preStop:
              exec: {command: [sleep, "10"]}
          volumeMounts:
            - {name: config, mountPath: /etc/envoy, readOnly: true}
{{- end }}
