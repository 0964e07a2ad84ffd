{{- $it := dict "root" . "part" "node" }}
{{- $kubelet := .Values.node.kubeletDir }}
{{- if or (dig "limits" "cpu" "" .Values.node.daemonResources) (not (dig "requests" "cpu" "" .Values.node.daemonResources)) }}
{{- fail "node.daemonResources needs a CPU request and no CPU limit: containers lose their shares while the turn daemon waits for CPU." }}
{{- end }}
{{- define "vgpu.onNode" -}}
{{ include "vgpu.image" . }}
# NVIDIA's runtime then mounts NVML. With cgroup v2, only a privileged container keeps its access to the
# cards when systemd reloads, and only such a one may reach the kubelet's sockets under SELinux.
securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
env:
  - {name: NVIDIA_VISIBLE_DEVICES, value: all}
  - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "vgpu.metadata" $it }}
spec:
  selector:
    matchLabels: {{- include "vgpu.selector" $it | nindent 6 }}
  template:
    {{- include "vgpu.pod" (merge (dict "port" 9410 "annotations" (dict "kubectl.kubernetes.io/default-container" "plugin")) $it) | nindent 4 }}
      hostPID: true  # NVML names processes by their IDs on the host
      volumes:
        - {name: state, hostPath: {path: /run/gpuhour-vgpu, type: DirectoryOrCreate}}
        - {name: library, hostPath: {path: /var/lib/gpuhour-vgpu, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: {{ $kubelet }}/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ $kubelet }}/pod-resources, type: Directory}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: daemon
          {{- include "vgpu.onNode" . | nindent 10 }}
          args: [vgpu, daemon, --root=/run/gpuhour-vgpu/shares]
          resources: {{ toJson .Values.node.daemonResources }}
          volumeMounts:
            - {name: state, mountPath: /run/gpuhour-vgpu}
            - {name: tmp, mountPath: /tmp}
        - name: plugin
          {{- include "vgpu.onNode" . | nindent 10 }}
          args:
            - vgpu
            - node
            - --node=$(NODE_NAME)
            - --kubelet={{ $kubelet }}
            - --reserve-mib={{ int .Values.node.reserveMiB }}
            {{- range .Values.node.excludeCards }}
            - --exclude-card={{ . }}
            {{- end }}
          resources: {{ toJson .Values.node.resources }}
          ports: [{name: http, containerPort: 9410}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          volumeMounts:
            # The kubelet mounts from these two by the same paths.
            - {name: state, mountPath: /run/gpuhour-vgpu}
            - {name: library, mountPath: /var/lib/gpuhour-vgpu}
            - {name: device-plugins, mountPath: {{ $kubelet }}/device-plugins}
            - {name: pod-resources, mountPath: {{ $kubelet }}/pod-resources}
            - {name: tmp, mountPath: /tmp}
