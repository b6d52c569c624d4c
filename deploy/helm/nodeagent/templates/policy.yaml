{{- if .Values.admissionPolicy.enabled }}
{{- $drains := include "nodeagent.drains" . }}
{{ include "nodeagent.policy" "nodes" }}
# RBAC cannot say "its own". This policy and the next ones do: see SECURITY.md.
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
    {{- include "nodeagent.changed" (list "metadata" "?metadata") | nindent 4 }}
    {{- include "nodeagent.changed" (list "labels" "metadata.?labels") | nindent 4 }}
    {{- include "nodeagent.changed" (list "annotations" "metadata.?annotations") | nindent 4 }}
    {{- include "nodeagent.changed" (list "spec" "?spec") | nindent 4 }}
    {{- include "nodeagent.changed" (list "status" "?status") | nindent 4 }}
    - name: otherConditions
      expression: >-
        [oldObject, object].map(n, dyn(n).?status.?conditions.orValue([]).filter(c,
        !(c.type in ['ShutdownProtected', 'DrainInProgress', 'Drained'])))
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
    - expression: request.name == variables.node
      reason: Forbidden
      message: an agent may change only its own Node
    - expression: >-
        variables.metadata.all(k, k in ['labels', 'annotations', 'managedFields', 'resourceVersion', 'generation']) &&
        variables.annotations.all(k, k.startsWith('nodeagent/')) &&
        {{- if $drains }}
        variables.labels.all(k, k == 'node.kubernetes.io/exclude-from-external-load-balancers') &&
        variables.spec.all(k, k == 'unschedulable')
        {{- else }}
        size(variables.labels) == 0 && size(variables.spec) == 0
        {{- end }}
      reason: Forbidden
      message: an agent may change only its Node's {{ if $drains }}cordon, exclusion label and {{ end }}annotations under nodeagent/
    - expression: >-
        variables.status.all(k, k == 'conditions') &&
        size(variables.otherConditions[0]) == size(variables.otherConditions[1]) &&
        variables.otherConditions[0].all(c, c in variables.otherConditions[1])
      reason: Forbidden
      message: an agent may change only its own conditions in its Node's status
---
{{ include "nodeagent.policy" "events" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
    - name: event
      expression: dyn(object)
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
    - expression: >-
        variables.event.source.?component.orValue('') == 'nodeagent' && variables.event.source.?host.orValue('') == variables.node &&
        variables.event.?reportingComponent.orValue('') in ['', 'nodeagent'] &&
        [variables.event.involvedObject].all(about, about.kind == 'Pod' || about.kind == 'Node' && about.name == variables.node)
      reason: Forbidden
      message: an agent may write only Events in its own name, about its Node or a pod
{{- if $drains }}
---
{{ include "nodeagent.policy" "leases" }}
spec:
  matchConstraints:
    # RBAC gives no other namespace, and this spares every kubelet's heartbeat the check.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
    - expression: "(object != null ? object : oldObject).metadata.name.startsWith('nodeagent-')"
      reason: Forbidden
      message: an agent may write only Leases named nodeagent-...
{{- end }}
{{- if include "nodeagent.movesPods" . }}
---
{{ include "nodeagent.policy" "pods" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
    {{- include "nodeagent.changed" (list "metadata" "?metadata") | nindent 4 }}
    {{- include "nodeagent.changed" (list "annotations" "metadata.?annotations") | nindent 4 }}
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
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
{{ include "nodeagent.policy" "pod-status" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
    {{- include "nodeagent.changed" (list "metadata" "?metadata") | nindent 4 }}
    {{- include "nodeagent.changed" (list "annotations" "metadata.?annotations") | nindent 4 }}
    {{- include "nodeagent.changed" (list "status" "?status") | nindent 4 }}
    - name: otherConditions
      expression: "[oldObject, object].map(p, dyn(p).?status.?conditions.orValue([]).filter(c, c.type != 'Ready'))"
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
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
{{ include "nodeagent.policy" "readiness" }}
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
{{ include "nodeagent.policy" "budgets" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [policy], apiVersions: [v1], resources: [poddisruptionbudgets], operations: [CREATE, DELETE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
    - name: budget
      expression: "dyn(object != null ? object : oldObject)"
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
    # Such a budget covers a pod only once the agent of that pod's node has labelled it.
    - expression: >-
        variables.budget.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind == 'Pod' && variables.budget.metadata.name == 'nodeagent-' + owner.uid &&
        variables.budget.spec.?selector.?matchLabels[?'nodeagent/held'].orValue('') == owner.uid)
      reason: Forbidden
      message: an agent may create or delete only the budgets by which it holds a single pod
{{- if .Values.admissionPolicy.evictions }}
---
{{ include "nodeagent.policy" "evictions" }}
# An Eviction names no node. This policy makes an agent label it, so that the next one looks its pod up.
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  {{- include "nodeagent.policyScope" . | nindent 2 }}
  validations:
    {{- include "nodeagent.namesANode" . | nindent 4 }}
    - expression: >-
        'nodeagent/eviction' in object.metadata.?labels.orValue({}) || 'All' in object.?deleteOptions.?dryRun.orValue([])
      reason: Forbidden
      message: an agent's Eviction needs the label nodeagent/eviction, unless it is a dry run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-evicted-pods
spec:
  policyName: nodeagent-evicted-pods
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-evicted-pods
spec:
  # The API server tries each pod of the namespace. The label spares other users' evictions that cost.
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: nodeagent/eviction, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  failurePolicy: Fail
  matchConditions:
    - name: from-an-agent
      expression: {{ include "nodeagent.isAgent" . }}
    - name: about-this-pod
      expression: params.metadata.name == request.name
  validations:
    - expression: >-
        params.spec.?nodeName.orValue('') == (
        {{- include "nodeagent.nodeOfAgent" . | nindent 8 }})
      reason: Forbidden
      message: an agent may evict only the pods of its own node
{{- end }}
{{- end }}
{{- end }}
