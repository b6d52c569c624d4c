package doctor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/inhibit"
)

// expect compares the results, and wants each text in a message or a fix. Every problem needs a fix.
func expect(t *testing.T, checks []api.Check, results string, texts ...string) {
	t.Helper()
	var got []string
	var said strings.Builder
	for _, check := range checks {
		got = append(got, string(check.Result))
		said.WriteString(check.Message + " | " + check.Fix + "\n")
		if problem := check.Result == api.CheckFailed || check.Result == api.CheckWarned; problem != (check.Fix != "") {
			t.Errorf("only a problem has a fix, and each does: %+v", check)
		}
	}
	if strings.Join(got, " ") != results {
		t.Errorf("got %q, want %q:\n%s", got, results, &said)
	}
	for _, text := range texts {
		if !strings.Contains(said.String(), text) {
			t.Errorf("want %q in:\n%s", text, &said)
		}
	}
}

func TestShutdown(t *testing.T) {
	check := func(edit func(*Shutdown)) []api.Check {
		s := Shutdown{Settings: config.Default(), Status: inhibit.Status{Held: true, Cap: 310 * time.Second}, Timeout: 5 * time.Minute}
		edit(&s)
		return s.Check(t.Context())
	}
	expect(t, check(func(*Shutdown) {}), "pass pass pass")
	expect(t, check(func(s *Shutdown) { s.Status.Held, s.Status.Problem = false, "no bus" }), "fail skip skip", "no bus")
	expect(t, check(func(s *Shutdown) { s.Status.Cap = 5 * time.Second }), "pass fail pass", "up to 5s, and a drain may take 5m0s")
	expect(t, check(func(s *Shutdown) { s.KubeletProblem = "it stops shop/web" }), "pass pass fail", "shop/web", "hold-pods.yaml")
	expect(t, check(func(s *Shutdown) { s.Status.KubeletInhibits, s.KubeletPeriod = true, "for 15s" }), "pass pass pass", "for 15s")
	expect(t, check(func(s *Shutdown) { s.Status.BypassedIn = 249 }), "fail pass pass", "systemd 249", "nodeagent-stop.service")
	expect(t, check(func(s *Shutdown) { s.Exempt = "it is special" }), "warn pass pass", "controlPlane")
	expect(t, check(func(s *Shutdown) { s.Settings.Triggers.Shutdown = false }), "skip skip skip")
	expect(t, check(func(s *Shutdown) {
		s.Settings.ObserveOnly, s.Status = true, inhibit.Status{Cap: 5 * time.Second, KubeletInhibits: true}
	}), "skip skip pass")
}

func TestTable(t *testing.T) {
	traffic, none := Traffic{Settings: config.Default()}, conntrack.Reading{}
	counters := func(setting string) bool { return setting == "nf_conntrack_acct" }
	expect(t, traffic.judgeTable(none, nil, func(string) bool { return true }), "pass")
	expect(t, traffic.judgeTable(none, errors.New("not permitted"), counters), "fail", "not permitted", "privileged")
	expect(t, traffic.judgeTable(none, nil, counters), "fail", "`sysctl -w net.netfilter.nf_conntrack_timestamp=1`")
	traffic.Settings.ObserveOnly = true
	expect(t, traffic.judgeTable(none, nil, counters), "warn")
}

func TestJournal(t *testing.T) {
	with := func(name, content string) string {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	ctx, unmade, removal := context.Background(), filepath.Join(t.TempDir(), "state"), `{"version": 1, "removals": [{}]}`
	expect(t, Journal{Dir: unmade}.Check(ctx), "pass")
	if _, err := os.Stat(unmade); err == nil {
		t.Error("the check made the directory")
	}
	expect(t, Journal{Dir: unmade, LastErr: errors.New("quota")}.Check(ctx), "fail", "quota")
	expect(t, Journal{Dir: filepath.Join(with("file", ""), "file")}.Check(ctx), "fail", "cannot be written")
	expect(t, Journal{Dir: with("journal.json", "{")}.Check(ctx), "fail", "damaged")
	expect(t, Journal{Dir: with("journal.json.unread-1", "{")}.Check(ctx), "warn", "unread-1")
	expect(t, Journal{Dir: with("journal.json", removal)}.Check(ctx), "pass")
	expect(t, Journal{Dir: with("journal.json", removal), ObserveOnly: true}.Check(ctx), "fail", "not been undone")
}

func TestAWarningIsPartedFromItsFix(t *testing.T) {
	for _, c := range [][2]string{
		{"lb cuts connections", `annotate its Service with a/b: "true"`},
		{"going on for g: denied", "the node needs a permission"},
	} {
		if message, fix := splitWarning(c[0] + ": " + c[1]); message != c[0] || fix != c[1] {
			t.Errorf("got %q and %q, want %q", message, fix, c)
		}
	}
}
