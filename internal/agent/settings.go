package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	// lastGoodFile is in the state directory. It has the file's own text, so defaults follow the version.
	lastGoodFile = "last-good-config.yaml"
	// failedStartFile is in the run directory, between a start that failOneStart failed and the next.
	failedStartFile = "failed-start"
	// restartWithin is how long an agent with bad settings leaves the duty to one that kubelet may restart.
	restartWithin = 30 * time.Second
)

// SettingsSource says where the settings in effect came from.
type SettingsSource struct {
	// Problem is why the file was not used, or nil.
	Problem error
	// UndoOnly means that there were no last good settings to take its place.
	UndoOnly bool
	// text is a good file's.
	text *[]byte
}

// LoadSettings always returns settings: a node must come back into service whatever is in the file.
func LoadSettings(path string, mayBeAbsent bool, stateDir string) (config.Config, SettingsSource) {
	var text bytes.Buffer
	settings, err := readSettings(path, &text)
	if mayBeAbsent && errors.Is(err, fs.ErrNotExist) {
		settings, err = config.Default(), nil
	}
	if err == nil {
		return settings, SettingsSource{text: new(text.Bytes())}
	}
	if settings, lastErr := config.Load(filepath.Join(stateDir, lastGoodFile)); lastErr == nil {
		return settings, SettingsSource{Problem: err}
	}
	// The balancers stay on, for the targets that the journal names.
	settings = config.Default()
	settings.Triggers = config.Triggers{}
	settings.AWS.AutoScaling, settings.AWS.Spot, settings.AWS.ScheduledEvents.Enabled = false, false, false
	settings.GCP.Preemption.Enabled, settings.GCP.Maintenance.Enabled = false, false
	return settings, SettingsSource{Problem: err, UndoOnly: true}
}

func readSettings(path string, text io.Writer) (config.Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return config.Config{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	defer file.Close()
	return config.Read(path, io.TeeReader(file, text))
}

var (
	quotedText = regexp.MustCompile(`(found )?"(?:[^"\\]|\\.)*"`)
	plainKey   = regexp.MustCompile(`^"[A-Za-z.]{0,40}"$`)
)

// cause is for the Node, which more people can read than the file. So it names keys, and no values.
func (s SettingsSource) cause() string {
	problem := quotedText.ReplaceAllStringFunc(s.Problem.Error(), func(quoted string) string {
		switch {
		case plainKey.MatchString(quoted):
			return quoted
		case strings.HasPrefix(quoted, "found"):
			return "found something else"
		}
		return `"..."`
	})
	return control.Clip(strings.ReplaceAll(problem, "\n", "; "), 500)
}

func (s SettingsSource) warning() string {
	if s.UndoOnly {
		return "the agent has no good settings, so it only undoes drains: " + s.cause()
	}
	return "the agent goes on with its last good settings: " + s.cause()
}

// keepSettings stores good settings for a later start with bad ones, or says that this is such a start.
func (a *agent) keepSettings() {
	if a.Source.Problem != nil {
		a.warn(badSettingsEvent, a.Source.warning())
	} else if a.Source.text != nil {
		if err := replacePrivately(filepath.Join(a.StateDir, lastGoodFile), *a.Source.text); err != nil {
			a.Log.Warn("the settings cannot be kept for a start with bad ones", "cause", err)
		}
	}
}

const badSettingsEvent = "BadSettings"

// replacePrivately writes only what has changed.
func replacePrivately(path string, text []byte) error {
	if kept, err := os.ReadFile(path); err == nil && bytes.Equal(kept, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return host.WriteFile(path, text, 0o600)
}

// failOneStart makes `systemctl restart` fail on bad settings, which stops a rollout across hosts.
// systemd then starts the agent again by itself, and that start goes on.
func (a *agent) failOneStart() error {
	path := filepath.Join(a.RunDir, failedStartFile)
	if os.Getenv("NOTIFY_SOCKET") == "" || os.Remove(path) == nil || a.Source.Problem == nil {
		return nil
	}
	if errors.Join(os.MkdirAll(a.RunDir, 0o700), os.WriteFile(path, nil, 0o600)) != nil {
		return nil //nolint:nilerr // without the file, every start would fail
	}
	return a.Source.Problem
}

// giveWay keeps an agent with bad settings off duty while another has it, or may be about to restart.
// It is false if stop ends first.
func (a *agent) giveWay(stop context.Context) bool {
	if _, alive := host.Peek(a.RunDir); !alive {
		return true
	}
	a.announceStart()
	a.Log.Info("standing by, as the settings cannot be used and another agent is on duty")
	ctx, cancel := context.WithCancel(stop)
	defer cancel()
	node.StartEvents(ctx, a.Client, a.Node, a.Log).OnNode(corev1.EventTypeWarning, badSettingsEvent, "A new agent stands by: "+a.Source.cause())
	for lastAlive := time.Now(); time.Since(lastAlive) < restartWithin; {
		if !step.Pause(stop, nil, time.Second) {
			return false
		}
		if _, alive := host.Peek(a.RunDir); alive {
			lastAlive = time.Now()
		}
	}
	return true
}

// onlyUndo puts the node back unless its drain may still be wanted: by a request, or by a trigger of
// this boot that cannot be watched without settings.
func (a *agent) onlyUndo(ctx context.Context) {
	earlier := a.journal.Record().Drain
	if earlier != nil && earlier.Boot == a.boot && slices.ContainsFunc(earlier.Notices, func(n trigger.Notice) bool { return n.Source != trigger.Request }) {
		return
	}
	for changed := a.self.Changed.Next(); a.mayBeRequested(); changed = a.self.Changed.Next() {
		if !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
	if earlier != nil && earlier.Boot == a.boot {
		a.journal.Update(func(r *journal.Record) { r.Drain = &journal.Drain{Boot: a.boot} }) // or it would be resumed
	}
	a.leftAsItIs.Store(false)
	a.self.Changed.Wake()
	a.runDrainer(ctx, ctx)
}

func (a *agent) mayBeRequested() bool {
	self, err := a.self.Live()
	if err != nil {
		return !errors.Is(err, node.ErrNoNode)
	}
	value, set := self.Annotations[control.DrainAnnotation]
	request, err := control.ParseRequest(value)
	return set && (request != nil || err != nil)
}
