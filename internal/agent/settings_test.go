package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/host"
)

func withSettings(t *testing.T, options Options, text string) *agent {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	options.Config, options.Source = startup.LoadSettings(path, true, options.StateDir)
	return newAgent(options)
}

func TestBadSettingsGiveWayToTheLastGoodOnes(t *testing.T) {
	options := busless(t)
	if a := withSettings(t, options, "timout: 1m"); !a.Source.UndoOnly || a.lock.Wanted {
		t.Errorf("with none kept: %+v, %+v", a.Source, a.Config.Triggers)
	}
	withSettings(t, options, "timeout: 77s").Source.Keep(options.StateDir, nil, options.Log)
	if kept, err := os.Stat(filepath.Join(options.StateDir, "last-good-config.yaml")); err != nil || kept.Mode().Perm() != 0o600 {
		t.Errorf("the copy: %v, %v", kept, err)
	}
	if a := withSettings(t, options, "timout: 1m"); a.Source.Problem == nil || a.Source.UndoOnly || a.Config.Timeout != 77*time.Second {
		t.Errorf("got %+v and the timeout %s", a.Source, a.Config.Timeout)
	}

	options.Config, options.Source = startup.LoadSettings(filepath.Join(t.TempDir(), "absent"), true, options.StateDir)
	options.Source.Keep(options.StateDir, nil, options.Log)
	if a := withSettings(t, options, "timout: 1m"); a.Source.UndoOnly || a.Config.Timeout != config.Default().Timeout {
		t.Errorf("having no file is good too: got %+v and the timeout %s", a.Source, a.Config.Timeout)
	}
}

func TestTheNodeIsToldKeysAndNoValues(t *testing.T) {
	for _, text := range []string{"webhook: https://example.com/SECRET", "timeout: SECRET", "listen: SECRET", "https://example.com/SECRET: 1"} {
		if said := withSettings(t, busless(t), text+"\ntimout: 1m").Source.Warning(); strings.Contains(said, "SECRET") || !strings.Contains(said, `line 2: unknown key "timout"`) {
			t.Errorf("%s: %s", text, said)
		}
	}
}

func TestSystemdSeesOneFailedStartForEachWithBadSettings(t *testing.T) {
	options := busless(t)
	t.Setenv("NOTIFY_SOCKET", filepath.Join(t.TempDir(), "none"))
	for i, c := range []struct {
		text  string
		fails bool
	}{{"a: b", true}, {"a: b", false}, {"a: b", true}, {"", false}, {"", false}, {"a: b", true}} {
		if err := withSettings(t, options, c.text).process.FailOneStart(); (err != nil) != c.fails {
			t.Errorf("start %d: %v", i, err)
		}
	}
}

func TestBadSettingsNeverPassTheProbe(t *testing.T) {
	for _, alone := range []bool{true, false} {
		options := observing(t)
		settings := options.Config
		options = withSettings(t, options, "timout: 1m").Options
		options.Config.Listen = settings.Listen
		if old := host.NewInstanceLock(options.RunDir); !alone {
			t.Cleanup(old.Leave)
			if err := old.Take(); err != nil {
				t.Fatal(err)
			}
		}
		ended := make(chan error, 1)
		go func() { ended <- Run(t.Context(), options) }()
		t.Cleanup(func() { <-ended })
		awaitProbe(t, options.ProbeFile, "timout")
		if holder, _ := host.Peek(options.RunDir); alone != (holder.Listen != "") || holder.Drains {
			t.Errorf("alone: %t; the acting agent is %+v", alone, holder)
		}
	}
}

func TestAnAgentThatOnlyObservesKeepsNoSettings(t *testing.T) {
	options := busless(t)
	for _, text := range []string{"timeout: 77s", "observeOnly: true"} {
		withSettings(t, options, text).Source.Keep(options.StateDir, nil, options.Log)
	}
	if left, err := os.ReadDir(options.StateDir); err != nil || len(left) > 0 {
		t.Errorf("the state directory has %v: %v", left, err)
	}
}
