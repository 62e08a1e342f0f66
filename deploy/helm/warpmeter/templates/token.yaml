{{- $name := include "warpmeter.tokenSecret" . }}
{{- if and $name (not (dig "token" "secret" "" .Values.AsMap)) }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warpmeter.labels" . | nindent 4 }}
data:
  # An upgrade keeps it, since agents read it only at their start.
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}
