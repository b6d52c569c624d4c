package pods

import "github.com/nodeagent/nodeagent/internal/api"

// Progress lists the pods that go, and those that stay and are still waited for. It never waits
// for a pass, which may be stuck in a call: ok is false while one runs.
func (m *Mover) Progress() (all []api.PodProgress, ok bool) {
	if !m.working.TryLock() {
		return nil, false
	}
	defer m.working.Unlock()
	for _, mv := range m.moves {
		if mv.plan.Method != Stay || !mv.done {
			all = append(all, api.PodProgress{Namespace: mv.pod.Namespace, Name: mv.pod.Name, Method: string(mv.plan.Method), Waiting: mv.waiting})
		}
	}
	return all, true
}
