package request

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
)

// ErrRebootsForbidden is the answer of an agent whose settings rule them out.
var ErrRebootsForbidden = errors.New("the setting reboot.allowed is off")

// rebootRetry is the pause after logind has refused, as it does while somebody holds a block lock.
const rebootRetry = 30 * time.Second

// Reboots carries out the requests that end in a reboot. Each names a boot, and counts for no other.
type Reboots struct {
	Allowed bool
	Self    func() (*corev1.Node, error)
	// Boot is the agent's own name for this boot.
	Boot, StateDir string
	Reboot         func(context.Context) error
	Warn           func(problem string)
	Log            *slog.Logger
}

// file has the Node's ID of the last boot that was ended on request, and then the agent's name for it.
func (r *Reboots) file() string { return filepath.Join(r.StateDir, "rebooted") }

// hasLapsed does not go by the Node alone, which kubelet may not have updated since the boot.
func (r *Reboots) hasLapsed(request *api.Request) bool {
	if request == nil || request.Reboot == "" {
		return false
	}
	if self, err := r.Self(); err == nil && self.Status.NodeInfo.BootID != request.Reboot {
		return true
	}
	ended, _ := os.ReadFile(r.file()) // with none, no boot was ended
	id, boot, _ := strings.Cut(string(ended), " ")
	return id == request.Reboot && boot != r.Boot
}

// RebootWhenDrained reboots once for each such request, if its drain ends cleanly.
func (r *Trigger) RebootWhenDrained(ctx context.Context, drains func() drain.Snapshot, changed *step.Signal) {
	for tried := ""; ctx.Err() == nil; {
		woken, rest := changed.Next(), time.Hour
		// The request is read first, so that the drain beside it is never an older one.
		value, request, s := r.ActedOn(), r.InForce(), drains()
		if request.Reboot != "" && *request.Value() != tried {
			rest = time.Second
			if value == *request.Value() && s.State() == api.Out && s.Drain.Outcome == api.Drained && s.OnlyRequested() {
				if rest = rebootRetry; r.Reboots.reboot(ctx, request.Reboot) {
					tried = value
				}
			}
		}
		step.Pause(ctx, woken, rest)
	}
}

func (r *Reboots) reboot(ctx context.Context, id string) (begun bool) {
	err := host.WriteFile(r.file(), []byte(id+" "+r.Boot), 0o600)
	if err == nil {
		r.Log.Info("rebooting, as requested")
		err = r.Reboot(ctx)
	}
	if err != nil {
		r.Warn(fmt.Sprint("the node is drained, and cannot be rebooted: ", err))
	}
	return err == nil
}
