apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warpmeter.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "warpmeter.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "warpmeter.labels" . | nindent 8 }}
    spec:
      hostPID: {{ .Values.hostPID }}
      automountServiceAccountToken: {{ .Values.readPods }}
      {{- if .Values.readPods }}
      serviceAccountName: {{ .Release.Name | quote }}
      {{- end }}
      # Otherwise a service called warpmeter would set WARPMETER_* variables.
      enableServiceLinks: false
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- if .Values.followGpuOperator }}
      # The pod leaves a node while the GPU Operator pauses its GPU clients, since it would keep the driver in use. A
      # nodeSelector would keep it off every node that lacks the label. Before 26.7, the device plugin's label stands in.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"] }
              - matchExpressions:
                  - { key: nvidia.com/gpu.deploy.client, operator: DoesNotExist }
                  - key: nvidia.com/gpu.deploy.device-plugin
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
      {{- end }}
      tolerations: {{ toJson .Values.tolerations }}
      initContainers:
        - name: library
          {{- include "warpmeter.container" . | nindent 10 }}
          args: [unpack, library, /run/warpmeter]
          volumeMounts:
            - { name: shared, mountPath: /run/warpmeter }
      containers:
        - name: agent
          {{- include "warpmeter.container" . | nindent 10 }}
          args:
            - agent
            - --isolated
            - --listen=:{{ .Values.port }}
            - --node-name=$(NODE_NAME)
            - --kubelet-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            - --compat={{ join "," .Values.compat }}
            - --without={{ join "," .Values.without }}
            - --label-keys={{ join "," .Values.labelKeys }}
            {{- if .Values.readPods }}
            - --api-server=https://kubernetes.default.svc
            {{- end }}
            {{- if .Values.hardwareCounters }}
            - --hardware-counters
            {{- end }}
            {{- with .Values.otlp.url }}
            - {{ printf "--otlp=%s" . | quote }}
            {{- end }}
            {{- with .Values.otlp.preset }}
            - {{ printf "--otlp-preset=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME)
            {{- with include "warpmeter.tokenSecret" . }}
            - name: WARPMETER_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: token }
            {{- end }}
            {{- with .Values.otlp.headersSecret }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: headers }
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: {{ .Values.port }} }
          readinessProbe:
            httpGet: { path: /health, port: metrics }
          volumeMounts:
            - { name: shared, mountPath: /run/warpmeter }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: container-logs, mountPath: /var/log/containers, readOnly: true }
      volumes:
        - name: shared
          hostPath: { path: {{ quote .Values.hostFolder }}, type: DirectoryOrCreate }
        - name: pod-resources
          hostPath: { path: {{ printf "%s/pod-resources" .Values.kubeletFolder | quote }}, type: Directory }
        # It holds only links. Their names give each container's pod, and the logs stay out of reach.
        - name: container-logs
          hostPath: { path: /var/log/containers, type: DirectoryOrCreate }
