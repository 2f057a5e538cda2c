{{/* Short enough for the suffixes that this chart and a StatefulSet add. */}}
{{- define "ratewatch.name" -}}
{{- ternary .Release.Name (printf "%s-ratewatch" .Release.Name) (contains "ratewatch" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "ratewatch.selector" -}}
app.kubernetes.io/name: ratewatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "ratewatch.metadata" -}}
{{- $ := first . -}}
name: {{ include "ratewatch.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "ratewatch.selector" $ | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "ratewatch.tokenSecret" -}}
{{- .Values.tokenSecret | default (include "ratewatch.name" .) -}}
{{- end }}

{{/* The Secret for mutual TLS on the gRPC port. Nothing on loopback, or if the user said insecure. */}}
{{- define "ratewatch.tlsSecret" -}}
{{- if eq .Values.mode "central" -}}
  {{- if .Values.central.tlsSecret -}}
    {{- .Values.central.tlsSecret -}}
  {{- else if not .Values.config.insecure -}}
    {{- include "ratewatch.name" . }}-tls
  {{- end -}}
{{- end -}}
{{- end }}

{{/* The user's configuration with the chart's settings added. */}}
{{- define "ratewatch.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if and (gt (int .Values.replicas) 1) (not (dig "database" "" ($config.fleet | default dict))) -}}
  {{- fail "several replicas need config.fleet with its database, or each would count and alert on its own" -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (eq .Values.mode "sidecar") (not $config.fleet.counters) -}}
  {{- fail "several sidecars need config.fleet.counters, or each would see only a slice of every key" -}}
{{- end -}}
{{- range list "listen" "admin" "data_dir" "token" "tls" -}}
  {{- if hasKey $config . }}{{ fail (printf "config.%s is set by the chart" .) }}{{ end -}}
{{- end -}}
{{- $ours := dict "listen" "127.0.0.1:9002" "admin" ":9003" "data_dir" "/var/lib/ratewatch" "token" "${RATEWATCH_TOKEN}" -}}
{{- if eq .Values.mode "central" -}}
  {{- $_ := set $ours "listen" ":9002" -}}
{{- end -}}
{{- if include "ratewatch.tlsSecret" . -}}
  {{- $_ := set $ours "tls" (dict "cert" "/etc/ratewatch-tls/tls.crt" "key" "/etc/ratewatch-tls/tls.key" "client_ca" "/etc/ratewatch-tls/ca.crt") -}}
{{- end -}}
{{- merge $config $ours | toYaml -}}
{{- end }}

{{/* Pods are replaced only for the settings that a running server does not reload. */}}
{{- define "ratewatch.podAnnotations" -}}
{{- $settings := pick .Values.config "insecure" "hold_streams" "public" "public_url" "max_subjects" "max_open_alerts" "log" "fleet" | toYaml -}}
{{- $ours := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9003" "checksum/settings" (print $settings .Values.sidecar.envoyConfig | sha256sum) -}}
{{- merge (deepCopy .Values.podAnnotations) $ours | toYaml -}}
{{- end }}

{{/* What the pods of both modes share. It ends inside the list of volumes. */}}
{{- define "ratewatch.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 60
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{ pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" | toYaml }}
volumes:
  - name: config
    configMap: {name: {{ include "ratewatch.name" . }}}
  - name: tmp
    emptyDir: {}
  {{- with .Values.volumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "ratewatch.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What ratewatch's container has in both modes. It ends inside the list of mounts. */}}
{{- define "ratewatch.container" -}}
name: ratewatch
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{ include "ratewatch.confined" . }}
{{ pick .Values "resources" "envFrom" | toYaml }}
env:
  - {name: RATEWATCH_CONFIG, value: /etc/ratewatch/ratewatch.yaml}
  - name: RATEWATCH_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ include "ratewatch.tokenSecret" . | quote }}, key: token}
  {{- with .Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
ports:
  - {name: admin, containerPort: 9003}
volumeMounts:
  - {name: config, mountPath: /etc/ratewatch, readOnly: true}
  - {name: data, mountPath: /var/lib/ratewatch}
  - {name: tmp, mountPath: /tmp}
  {{- with .Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
