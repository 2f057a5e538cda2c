apiVersion: v1
kind: Service
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "ratewatch.selector" . | nindent 4 }}
  ports:
    {{- if eq .Values.mode "central" }}
    - {name: grpc, port: 9002}
    {{- else }}
    - {name: proxy, port: {{ .Values.sidecar.port }}}
    {{- end }}
    - {name: http-admin, port: 9003}
    {{- with .Values.config.public }}
    - {name: http-public, port: {{ splitList ":" . | last }}}
    {{- end }}
