{{- if .Values.daemonSet }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeagent
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: nodeagent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeagent
  # The old pod stops only once the new one holds a lock, and the new one acts only after that.
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeagent
      {{- with include "nodeagent.config" . }}
      annotations:
        # Each pod has its own copy, so that a bad update cannot reach the pods that it has yet to replace.
        nodeagent/config: {{ quote . }}
      {{- end }}
    spec:
      serviceAccountName: nodeagent
      priorityClassName: system-node-critical
      {{- include "nodeagent.placement" . | nindent 6 }}
      # The host's network has the connection table, and its resolver outlives any drain.
      hostNetwork: true
      dnsPolicy: Default
      # The agent exits at once, unless it is holding a shutdown.
      terminationGracePeriodSeconds: 330
      containers:
        - name: agent
          image: {{ include "nodeagent.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, "--logind-dirs=/host/etc/systemd/logind.conf.d", "--probe-file=/dev/shm/started", "--in-service-port={{ int .Values.inServicePort }}"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Or Go sets memory aside for each of the node's cores.
            - {name: GOMAXPROCS, value: "1"}
            {{- with .Values.kubelet.configDir }}
            - {name: KUBELET_CONFIG_DIR, value: {{ print "/host" . | quote }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            {{- include "nodeagent.securityContext" . | nindent 12 }}
          # In an update the old pod answers on the port, so only this probe tells the two apart.
          # No port is declared, or the two could not share a node.
          startupProbe:
            exec: {command: [/nodeagent, probe, /dev/shm/started]}
            periodSeconds: 2
            timeoutSeconds: 10
            # Never reached: an agent with bad settings fails this probe to stop a rollout, and still has work to do.
            failureThreshold: 1000000000
          # A hung agent would hold a shutdown for the whole timeout, and drain nothing.
          livenessProbe:
            httpGet: {path: /healthz, {{ include "nodeagent.probeAddress" . }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
            terminationGracePeriodSeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, {{ include "nodeagent.probeAddress" . }}}
            periodSeconds: 10
          resources:
            {{- toYaml .Values.resources.agent | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nodeagent, readOnly: true}
            - {name: state, mountPath: /var/lib/nodeagent}
            - {name: run, mountPath: /run/nodeagent}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: logind-drop-ins, mountPath: /run/systemd/logind.conf.d}
            # The pods' network namespaces, also of those that start later, to read their sockets.
            - {name: netns, mountPath: /run/netns, readOnly: true, mountPropagation: HostToContainer}
            - {name: systemd-settings, mountPath: /host/etc/systemd, readOnly: true}
            {{- with .Values.kubelet.configDir }}
            - {name: kubelet-settings, mountPath: {{ print "/host" . | quote }}}
            {{- end }}
            {{- if .Values.webhook.secretName }}
            - {name: webhook, mountPath: /etc/nodeagent-webhook, readOnly: true}
            {{- end }}
        # Holds a second lock, so that the machine stays on if the agent crashes in a drain. It also answers /in-service.
        - name: keeper
          image: {{ include "nodeagent.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [keeper, "--in-service-port={{ int .Values.inServicePort }}"]
          env:
            - {name: GOMAXPROCS, value: "1"}
          securityContext:
            {{- include "nodeagent.securityContext" . | nindent 12 }}
          resources:
            {{- toYaml .Values.resources.keeper | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/nodeagent, readOnly: true}
            - {name: run, mountPath: /run/nodeagent}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
      volumes:
        - name: config
          {{- if include "nodeagent.config" . }}
          downwardAPI:
            items: [{path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['nodeagent/config']"}}]
          {{- else }}
          configMap: {name: nodeagent, optional: true}
          {{- end }}
        - name: state
          hostPath: {path: /var/lib/nodeagent, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/nodeagent, type: DirectoryOrCreate}
        # The directory, since a mounted socket goes stale when the bus restarts.
        - name: dbus
          hostPath: {path: /run/dbus, type: DirectoryOrCreate}
        - name: logind-drop-ins
          hostPath: {path: /run/systemd/logind.conf.d, type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: /run/netns, type: DirectoryOrCreate}
        - name: systemd-settings
          hostPath: {path: /etc/systemd}
        {{- with .Values.kubelet.configDir }}
        - name: kubelet-settings
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with .Values.webhook.secretName }}
        # Optional, so that a missing Secret leaves no node without its agent.
        - name: webhook
          secret:
            secretName: {{ quote . }}
            optional: true
            items: [{key: {{ quote $.Values.webhook.key }}, path: url}]
        {{- end }}
{{- end }}
