# A patch that turns each agent into its own uninstaller, which is Ready once its node is clean:
#   kubectl -n kube-system patch daemonset nodeagent --patch-file deploy/uninstall.yaml
#   kubectl -n kube-system rollout status daemonset/nodeagent
# Then delete the rest. See docs/upgrade.md.
spec:
  # An uninstaller has to wait for its agent to stop.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  template:
    spec:
      containers:
        - name: agent
          args: [uninstall, --host-root=/host, --probe-file=/dev/shm/started]
          livenessProbe: null
          readinessProbe: null
          volumeMounts:
            # A directory can be removed only through its parent.
            - {mountPath: /var/lib/nodeagent, $patch: delete}
            - {mountPath: /run/nodeagent, $patch: delete}
            - {mountPath: /run/systemd/logind.conf.d, $patch: delete}
            - {name: host-run, mountPath: /host/run, mountPropagation: HostToContainer}
            - {name: host-var-lib, mountPath: /host/var/lib, mountPropagation: HostToContainer}
        - {name: keeper, $patch: delete}
      volumes:
        - {name: state, $patch: delete}
        - {name: run, $patch: delete}
        - {name: logind-drop-ins, $patch: delete}
        - {name: host-run, hostPath: {path: /run}}
        - {name: host-var-lib, hostPath: {path: /var/lib}}
