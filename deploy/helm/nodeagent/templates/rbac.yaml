apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeagent
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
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
  {{- if include "nodeagent.movesPods" . }}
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
  {{- end }}
  # Services give the ports by which traffic comes in.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # Events tell of a drain in kubectl describe.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if include "nodeagent.plansPods" . }}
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
  {{- end }}
  {{- if eq .Values.profile "full" }}
  # On AWS, bindings name the target groups of a Service.
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeagent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeagent}
{{ include "nodeagent.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeagent
  namespace: {{ quote .Release.Namespace }}
rules:
  {{- if eq .Values.profile "full" }}
  # On AWS, the load balancers that one agent has found for all.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodeagent-aws]
    verbs: [get{{ if include "nodeagent.drains" . }}, patch{{ end }}]
  {{- end }}
  # Nodes take turns and disruptions by Leases, and leave a drain's outcome in one.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch{{ if include "nodeagent.drains" . }}, create, update, delete{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeagent
  namespace: {{ quote .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeagent}
{{ include "nodeagent.subjects" . }}
