# The whole install: kubectl apply -f deploy/daemonset.yaml
# Settings are optional, and go in the ConfigMap kube-system/nodeagent under the key config.yaml.
# "make manifest" renders this file from deploy/helm/nodeagent.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeagent
  namespace: "kube-system"
---
# On AWS, one agent scans the account's load balancers and shares what it finds here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeagent-aws
  namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeagent
rules:
  # Cordon and label the node; see whether another can take over.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # The conditions that say whether the node is protected, draining or drained.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # kubelet's settings say how long its graceful shutdown gives the pods.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  # Pods give the addresses at which traffic ends.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Detach and relabel pods; delete those that a budget still blocks when the machine must go.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete]
  # A pod leaves its Services by being marked not Ready.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # A budget of the agent's own keeps other tools from evicting a pod in its last requests.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, delete]
  # Services give the ports by which traffic comes in.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # Events tell of a drain in kubectl describe.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Events show whether an autoscaler is adding a node for a replacement.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The owner of a pod decides how it is moved.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  # A Job with no retry left is given time to finish.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Without this policy kubelet would make a marked pod Ready again.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [nodeagent-readiness]
    verbs: [get]
  # Budgets say when a pod may go.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # A volume can tie a pod to its node, and must detach before the node goes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list]
  # A pod keeps the labels that a network policy may depend on.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [cilium.io]
    resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [networkpolicies, globalnetworkpolicies]
    verbs: [list]
  - apiGroups: [crd.antrea.io]
    resources: [networkpolicies, clusternetworkpolicies]
    verbs: [list]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies]
    verbs: [list]
  # On AWS, bindings name the target groups of a Service.
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeagent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeagent}
subjects:
  - {kind: ServiceAccount, name: nodeagent, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeagent
  namespace: "kube-system"
rules:
  # On AWS, the load balancers that one agent has found for all.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodeagent-aws]
    verbs: [get, patch]
  # Nodes take turns and disruptions by Leases, and leave a drain's outcome in one.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeagent
  namespace: "kube-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeagent}
subjects:
  - {kind: ServiceAccount, name: nodeagent, namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeagent
  namespace: "kube-system"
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
    spec:
      serviceAccountName: nodeagent
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # The host's network has the connection table, and its resolver outlives any drain.
      hostNetwork: true
      dnsPolicy: Default
      # The agent exits at once, unless it is holding a shutdown.
      terminationGracePeriodSeconds: 330
      containers:
        - name: agent
          image: "nodeagent:latest"
          imagePullPolicy: IfNotPresent
          args: [run, "--logind-dirs=/host/etc/systemd/logind.conf.d", "--probe-file=/dev/shm/started", "--in-service-port=10290"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Or Go sets memory aside for each of the node's cores.
            - {name: GOMAXPROCS, value: "1"}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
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
            httpGet: {path: /healthz, host: "127.0.0.1", port: 10286}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
            terminationGracePeriodSeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, host: "127.0.0.1", port: 10286}
            periodSeconds: 10
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 32Mi
          volumeMounts:
            - {name: config, mountPath: /etc/nodeagent, readOnly: true}
            - {name: state, mountPath: /var/lib/nodeagent}
            - {name: run, mountPath: /run/nodeagent}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: logind-drop-ins, mountPath: /run/systemd/logind.conf.d}
            # The pods' network namespaces, also of those that start later, to read their sockets.
            - {name: netns, mountPath: /run/netns, readOnly: true, mountPropagation: HostToContainer}
            - {name: systemd-settings, mountPath: /host/etc/systemd, readOnly: true}
        # Holds a second lock, so that the machine stays on if the agent crashes in a drain. It also answers /in-service.
        - name: keeper
          image: "nodeagent:latest"
          imagePullPolicy: IfNotPresent
          args: [keeper, "--in-service-port=10290"]
          env:
            - {name: GOMAXPROCS, value: "1"}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 1m
              memory: 8Mi
          volumeMounts:
            - {name: state, mountPath: /var/lib/nodeagent, readOnly: true}
            - {name: run, mountPath: /run/nodeagent}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
      volumes:
        - name: config
          configMap: {name: nodeagent, optional: true}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-nodes
# RBAC cannot say "its own". This policy and the next ones do: see SECURITY.md.
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: metadata
      expression: >-
        [[dyn(oldObject).?metadata.orValue({}), dyn(object).?metadata.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: labels
      expression: >-
        [[dyn(oldObject).metadata.?labels.orValue({}), dyn(object).metadata.?labels.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: annotations
      expression: >-
        [[dyn(oldObject).metadata.?annotations.orValue({}), dyn(object).metadata.?annotations.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: spec
      expression: >-
        [[dyn(oldObject).?spec.orValue({}), dyn(object).?spec.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: status
      expression: >-
        [[dyn(oldObject).?status.orValue({}), dyn(object).?status.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: otherConditions
      expression: >-
        [oldObject, object].map(n, dyn(n).?status.?conditions.orValue([]).filter(c,
        !(c.type in ['ShutdownProtected', 'DrainInProgress', 'Drained'])))
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    - expression: request.name == variables.node
      reason: Forbidden
      message: an agent may change only its own Node
    - expression: >-
        variables.metadata.all(k, k in ['labels', 'annotations', 'managedFields', 'resourceVersion', 'generation']) &&
        variables.annotations.all(k, k.startsWith('nodeagent/')) &&
        variables.labels.all(k, k == 'node.kubernetes.io/exclude-from-external-load-balancers') &&
        variables.spec.all(k, k == 'unschedulable')
      reason: Forbidden
      message: an agent may change only its Node's cordon, exclusion label and annotations under nodeagent/
    - expression: >-
        variables.status.all(k, k == 'conditions') &&
        size(variables.otherConditions[0]) == size(variables.otherConditions[1]) &&
        variables.otherConditions[0].all(c, c in variables.otherConditions[1])
      reason: Forbidden
      message: an agent may change only its own conditions in its Node's status
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-events
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: event
      expression: dyn(object)
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    - expression: >-
        variables.event.source.?component.orValue('') == 'nodeagent' && variables.event.source.?host.orValue('') == variables.node &&
        variables.event.?reportingComponent.orValue('') in ['', 'nodeagent'] &&
        [variables.event.involvedObject].all(about, about.kind == 'Pod' || about.kind == 'Node' && about.name == variables.node)
      reason: Forbidden
      message: an agent may write only Events in its own name, about its Node or a pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-leases
spec:
  matchConstraints:
    # RBAC gives no other namespace, and this spares every kubelet's heartbeat the check.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "kube-system"}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    - expression: "(object != null ? object : oldObject).metadata.name.startsWith('nodeagent-')"
      reason: Forbidden
      message: an agent may write only Leases named nodeagent-...
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-pods
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: metadata
      expression: >-
        [[dyn(oldObject).?metadata.orValue({}), dyn(object).?metadata.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: annotations
      expression: >-
        [[dyn(oldObject).metadata.?annotations.orValue({}), dyn(object).metadata.?annotations.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    - expression: oldObject.spec.?nodeName.orValue('') == variables.node
      reason: Forbidden
      message: an agent may change or delete only the pods of its own node
    - expression: >-
        request.operation == 'DELETE' || object.spec == oldObject.spec &&
        variables.metadata.all(k, k in ['labels', 'annotations', 'ownerReferences', 'managedFields', 'resourceVersion', 'generation']) &&
        variables.annotations.all(k, k.startsWith('nodeagent/'))
      reason: Forbidden
      message: an agent may change only a pod's labels, owners and annotations under nodeagent/
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-pod-status
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: metadata
      expression: >-
        [[dyn(oldObject).?metadata.orValue({}), dyn(object).?metadata.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: annotations
      expression: >-
        [[dyn(oldObject).metadata.?annotations.orValue({}), dyn(object).metadata.?annotations.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: status
      expression: >-
        [[dyn(oldObject).?status.orValue({}), dyn(object).?status.orValue({})]].map(v,
        v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
    - name: otherConditions
      expression: "[oldObject, object].map(p, dyn(p).?status.?conditions.orValue([]).filter(c, c.type != 'Ready'))"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    - expression: oldObject.spec.?nodeName.orValue('') == variables.node
      reason: Forbidden
      message: an agent may mark only the pods of its own node
    - expression: >-
        variables.metadata.all(k, k in ['annotations', 'managedFields', 'resourceVersion', 'generation']) &&
        variables.annotations.all(k, k == 'nodeagent/not-ready') && variables.status.all(k, k == 'conditions') &&
        size(variables.otherConditions[0]) == size(variables.otherConditions[1]) &&
        variables.otherConditions[0].all(c, c in variables.otherConditions[1])
      reason: Forbidden
      message: an agent may change only the condition Ready in a pod's status, and its annotation nodeagent/not-ready
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-readiness
# Keeps kubelet from making a pod Ready that an agent has taken out of its Services.
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  # A mark that cannot be read holds nothing.
  failurePolicy: Ignore
  matchConditions:
    - name: marked
      expression: >-
        [oldObject, object].all(p, 'nodeagent/not-ready' in p.metadata.?annotations.orValue({})) && !has(oldObject.metadata.deletionTimestamp)
  variables:
    - name: ready
      expression: "[oldObject, object].map(p, dyn(p).?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True'))"
    # After a reboot every container has started since the mark. Both times are the node's.
    - name: restarted
      expression: >-
        dyn(object).status.?containerStatuses.orValue([]).exists(c, has(c.state.running) &&
        timestamp(c.state.running.startedAt) > timestamp(object.metadata.annotations['nodeagent/not-ready']))
    # A policy has no clock, but the API server stamps every write in managedFields, this one included.
    - name: writes
      expression: dyn(object).metadata.?managedFields.orValue([])
    - name: renewed
      expression: >-
        variables.writes.exists(agent, agent.manager == 'nodeagent' && agent.?subresource.orValue('') == 'status' &&
        variables.writes.all(other, timestamp(other.time) - timestamp(agent.time) < duration('2m')))
  validations:
    - expression: variables.ready[0] || !variables.ready[1] || variables.restarted || !variables.renewed
      reason: Forbidden
      message: nodeagent has taken this pod out of its Services, as its node is leaving
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-budgets
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [policy], apiVersions: [v1], resources: [poddisruptionbudgets], operations: [CREATE, DELETE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:kube-system:nodeagent'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: budget
      expression: "dyn(object != null ? object : oldObject)"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
    # Such a budget covers a pod only once the agent of that pod's node has labelled it.
    - expression: >-
        variables.budget.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind == 'Pod' && variables.budget.metadata.name == 'nodeagent-' + owner.uid &&
        variables.budget.spec.?selector.?matchLabels[?'nodeagent/held'].orValue('') == owner.uid)
      reason: Forbidden
      message: an agent may create or delete only the budgets by which it holds a single pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-nodes
spec: {policyName: nodeagent-nodes, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-events
spec: {policyName: nodeagent-events, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-leases
spec: {policyName: nodeagent-leases, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-pods
spec: {policyName: nodeagent-pods, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-pod-status
spec: {policyName: nodeagent-pod-status, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-readiness
spec: {policyName: nodeagent-readiness, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-budgets
spec: {policyName: nodeagent-budgets, validationActions: [Deny]}
