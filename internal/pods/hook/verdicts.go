package hook

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/traffic"
)

// keepVerdicts is long enough for a drain that runs beside the hook to come and look.
const keepVerdicts = 10 * time.Minute

// Verdicts are the last on the traffic of each pod that the hook has held. A drain's ledger goes by them.
type Verdicts struct {
	mu    sync.Mutex
	byPod map[types.UID]datedVerdict
}

type datedVerdict struct {
	traffic.Verdict
	at time.Time
}

// Of is zero until the pod's hook has returned.
func (v *Verdicts) Of(pod types.UID) traffic.Verdict {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byPod[pod].Verdict
}

// keep is for a pod whose hook has really been called. Any other falls silent because it has got SIGTERM.
func (v *Verdicts) keep(l *leaver) {
	pod, verdict := l.uid, l.verdict.Load()
	if verdict == nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byPod == nil {
		v.byPod = map[types.UID]datedVerdict{}
	}
	maps.DeleteFunc(v.byPod, func(_ types.UID, old datedVerdict) bool { return time.Since(old.at) > keepVerdicts })
	v.byPod[pod] = datedVerdict{*verdict, time.Now()}
}
