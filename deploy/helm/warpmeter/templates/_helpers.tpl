{{- define "warpmeter.labels" -}}
app.kubernetes.io/name: warpmeter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warpmeter.container" -}}
image: {{ printf "%s:%s" (required "set image.repository to where you pushed the image of deploy/Containerfile" .Values.image.repository) (default .Chart.AppVersion .Values.image.tag | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  # The kubelet's socket and the node's folder are root's. No capability is needed for them.
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile:
    type: RuntimeDefault
  capabilities:
    drop: [ALL]
    {{- if .Values.readProcesses }}
    add: [SYS_PTRACE, DAC_READ_SEARCH]
    {{- end }}
resources: {{ toJson .Values.resources }}
{{- end }}

{{/* The secret with the token for scrapes, or nothing. After `--reuse-values`, an older release's values lack `token`. */}}
{{- define "warpmeter.tokenSecret" -}}
{{- if dig "token" "enabled" true .Values.AsMap }}
{{- dig "token" "secret" "" .Values.AsMap | default (printf "%s-scrape-token" .Release.Name) }}
{{- end }}
{{- end }}
