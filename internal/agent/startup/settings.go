package startup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/node"
)

const (
	// lastGoodFile is in the state directory. It has the file's own text, so defaults follow the version.
	lastGoodFile = "last-good-config.yaml"
	// failedStartFile is in the run directory, between a start that FailOneStart failed and the next.
	failedStartFile = "failed-start"
	// restartWithin is how long an agent with bad settings leaves the node to one that kubelet may restart.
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
	// observeOnly is that file's setting.
	observeOnly bool
}

// LoadSettings always returns settings: a node must come back into service whatever is in the file.
func LoadSettings(path string, mayBeAbsent bool, stateDir string) (config.Config, SettingsSource) {
	var text bytes.Buffer
	settings, err := readSettings(path, &text)
	if mayBeAbsent && errors.Is(err, fs.ErrNotExist) {
		settings, err = config.Default(), nil
	}
	if err == nil {
		return settings, SettingsSource{text: new(text.Bytes()), observeOnly: settings.ObserveOnly}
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
	return api.Clip(strings.ReplaceAll(problem, "\n", "; "), 500)
}

// Warning is empty for good settings.
func (s SettingsSource) Warning() string {
	if s.Problem == nil {
		return ""
	}
	if s.UndoOnly {
		return "the agent has no good settings, so it only undoes drains: " + s.cause()
	}
	return "the agent goes on with its last good settings: " + s.cause()
}

const badSettingsEvent = "BadSettings"

// Keep stores good settings for a later start with bad ones, or warns that this is such a start.
func (s SettingsSource) Keep(stateDir string, events *node.Events, log *slog.Logger) {
	if s.Problem != nil {
		events.Warn(badSettingsEvent, s.Warning())
	}
	path := filepath.Join(stateDir, lastGoodFile)
	if s.observeOnly {
		// It writes no file, and an older copy would let a later typo bring back the settings of an agent that acts.
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Warn("the last good settings cannot be removed", "cause", err)
		}
		return
	}
	if kept, err := os.ReadFile(path); s.text == nil || err == nil && bytes.Equal(kept, *s.text) {
		return
	}
	if err := errors.Join(os.MkdirAll(stateDir, 0o700), host.WriteFile(path, *s.text, 0o600)); err != nil {
		log.Warn("the settings cannot be kept for a start with bad ones", "cause", err)
	}
}

// FailOneStart makes `systemctl restart` fail on bad settings, which stops a rollout across hosts.
// systemd then starts the agent again by itself, and that start goes on.
func (p *Process) FailOneStart() error {
	path := filepath.Join(p.RunDir, failedStartFile)
	if os.Getenv("NOTIFY_SOCKET") == "" || os.Remove(path) == nil || p.Source.Problem == nil {
		return nil
	}
	if errors.Join(os.MkdirAll(p.RunDir, 0o700), os.WriteFile(path, nil, 0o600)) != nil {
		return nil //nolint:nilerr // without the file, every start would fail
	}
	return p.Source.Problem
}
