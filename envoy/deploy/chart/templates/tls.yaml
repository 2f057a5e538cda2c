{{- /* Certificates for both ends, from an authority whose key is then thrown away. Upgrades keep them. */}}
{{- if and (include "ratewatch.tlsSecret" .) (not .Values.central.tlsSecret) }}
{{- $name := include "ratewatch.name" . }}
{{- $data := dict }}
{{- range list "-tls" "-envoy-tls" }}
  {{- $_ := set $data . (lookup "v1" "Secret" $.Release.Namespace (print $name .)).data }}
{{- end }}
{{- if not (and (get $data "-tls") (get $data "-envoy-tls")) }}
  {{- $hosts := list }}
  {{- range list $name (print $name "-pods") (print "*." $name "-pods") }}
    {{- $full := print . "." $.Release.Namespace }}
    {{- $hosts = concat $hosts (list . $full (print $full ".svc") (print $full ".svc.cluster.local")) }}
  {{- end }}
  {{- $days := 3650 }}
  {{- $ca := genCA (print $name "-ca") $days }}
  {{- range $suffix, $pair := dict "-tls" (genSignedCert $name nil $hosts $days $ca) "-envoy-tls" (genSignedCert "envoy" nil nil $days $ca) }}
    {{- $_ := set $data $suffix (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $ca.Cert)) }}
  {{- end }}
{{- end }}
{{- range $suffix, $files := $data }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "ratewatch.metadata" (list $ $suffix) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
{{- end }}
