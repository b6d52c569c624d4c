package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

// operate runs a command on a machine that has no kubeconfig and no agent, and has dir for both of the agent's.
func operate(t *testing.T, dir string, args ...string) (output string, code int) {
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(append(args, "--run-dir="+dir, "--state-dir="+dir))
	code = exitCode(root.ExecuteContext(t.Context()), &out)
	return out.String(), code
}

func TestMistakesGetOneSentence(t *testing.T) {
	for args, want := range map[string]string{
		"drain":                                "name a node",
		"drain,":                               `"" is not the name of a node`,
		"drain,a,b":                            "takes one node",
		"status,\x1b[2J":                       "not the name of a node",
		"status,n1,--all":                      "not both",
		"status":                               "no kubeconfig",
		"undo,n1,--kubeconfig=/\x1b":           "/?: no such file",
		"drain,n1,--disable-eviction":          "never overrides a disruption budget",
		"drain,n1,--ignore-daemonsets=false":   "always stay",
		"drain,-l,pool=a":                      "name each in turn",
		"drain,n1,--timeout=25h":               "from 1s to 24h",
		"drain,n1,--timeout=-1ms":              "from 1s to 24h",
		"drain,n1,--dry-run=maybe":             "none, client or server",
		"drain,n1,--pod-selector=a b":          "pod selector is not valid",
		"drain,n1,--grace-period=999999999999": "grace period",
	} {
		output, code := operate(t, filepath.Join(t.TempDir(), "absent"), strings.Split(args, ",")...)
		if code != exitError || strings.Count(output, "\n") != 1 || !strings.Contains(output, want) {
			t.Errorf("%q exited with %d and %q, want one line with %q", args, code, output, want)
		}
	}
}

func TestAMistypedWordFailsEveryCommandThatHasSubcommands(t *testing.T) {
	for _, args := range [][]string{{"bsh"}, {"config", "bsh"}, {"completion", "bsh"}, {"help", "bsh"}, {"help", "config", "bsh"}} {
		var out strings.Builder
		root := newRootCommand()
		root.SetOut(&out)
		root.SetArgs(args)
		if code := exitCode(root.ExecuteContext(t.Context()), &out); code != exitError || !strings.Contains(out.String(), `"bsh"`) {
			t.Errorf("%q exited with %d and %q", args, code, out.String())
		}
	}
}

func TestKubectlFlagsBecomeARequest(t *testing.T) {
	for args, want := range map[string]api.Request{
		"--ignore-daemonsets":         {},
		"--timeout=0":                 {TimeoutSeconds: 86400},
		"--timeout=100ms --force":     {TimeoutSeconds: 1, Force: true},
		"--grace-period=0":            {GracePeriodSeconds: 1},
		"--pod-selector=app!=x":       {PodSelector: "app!=x"},
		"--grace-period=-1 --dry-run": {},
	} {
		var flags drainFlags
		command := new(cobra.Command)
		command.SetErr(new(strings.Builder))
		flags.addTo(command)
		if err := command.ParseFlags(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		if got, err := flags.request(command); err != nil || got != want || flags.isDryRun() != strings.Contains(args, "dry") {
			t.Errorf("%s: got %+v, %v", args, got, err)
		}
	}
}

func TestReportReadsTheJournalWhenNoAgentRuns(t *testing.T) {
	dir := t.TempDir()
	journal.Open(dir, slog.New(slog.DiscardHandler)).Update(func(r *journal.Record) {
		r.Last = &api.Drain{Trigger: "shutdown", Outcome: api.Incomplete, Notes: []string{"cut 2 connections"}}
	})
	if output, code := operate(t, dir, "report"); code != 0 || !strings.Contains(output, "cut 2 connections") {
		t.Errorf("report exited with %d: %s", code, output)
	}
	if output, code := operate(t, dir, "release"); code != exitError || !strings.Contains(output, "no agent runs") {
		t.Errorf("release exited with %d: %s", code, output)
	}
}

func TestEveryCommandIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range newRootCommand().Commands() {
		if command.IsAvailableCommand() && !strings.Contains(string(page), "| `"+command.Name()) {
			t.Errorf("docs/commands.md has no row for %s", command.Name())
		}
	}
}
