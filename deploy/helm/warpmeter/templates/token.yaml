{{- if and .Values.token.enabled (not .Values.token.secret) }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warpmeter.labels" . | nindent 4 }}
data:
  # An upgrade keeps it, since agents read it only at their start.
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}
