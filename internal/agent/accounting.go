package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// accountingFile names the kernel settings that an agent turned on. Like them, it lasts one boot.
const accountingFile = "sysctls"

// keepAccountingOn tries again, as a unit can start before kube-proxy has loaded the kernel's module.
func (a *agent) keepAccountingOn(ctx context.Context) {
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		if off := conntrack.AccountingOff(); len(off) > 0 {
			// Without the note they merely stay on after an uninstall, until the next boot.
			_ = os.WriteFile(filepath.Join(a.RunDir, accountingFile), []byte(strings.Join(append(a.accountingTurnedOn(), off...), "\n")), 0o600)
		}
		err := conntrack.EnableAccounting()
		if err != nil && wait == time.Second {
			a.Log.Warn("drains will be slower, as connections cannot be timed", "cause", err)
		}
		// Only a missing module mends itself.
		if !errors.Is(err, fs.ErrNotExist) || !step.Pause(ctx, nil, wait) {
			return
		}
	}
}

func (a *agent) accountingTurnedOn() []string {
	text, _ := os.ReadFile(filepath.Join(a.RunDir, accountingFile))
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(text))))
}
