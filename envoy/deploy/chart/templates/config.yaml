apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
data:
  ratewatch.yaml: |
    {{- include "ratewatch.config" . | nindent 4 }}
  {{- if eq .Values.mode "sidecar" }}
  envoy.yaml: |
    {{- required "sidecar mode needs --set-file sidecar.envoyConfig=FILE; ratewatch envoy-config --proxy 0.0.0.0:8080 --upstream HOST:PORT prints one" .Values.sidecar.envoyConfig | nindent 4 }}
  {{- end }}
{{- if not .Values.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "ratewatch.metadata" (list . "") | nindent 2 }}
data:
  {{- $installed := lookup "v1" "Secret" .Release.Namespace (include "ratewatch.name" .) }}
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $installed | quote }}
{{- end }}
