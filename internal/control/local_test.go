package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
)

func TestTheSocket(t *testing.T) {
	local := &Local{RunDir: t.TempDir()}
	path := filepath.Join(local.RunDir, socketName)
	if err := os.WriteFile(path, nil, 0o666); err != nil { // as an earlier agent leaves it
		t.Fatal(err)
	}
	if err := local.Find(t.Context()); !errors.Is(err, ErrNoAgent) {
		t.Errorf("with no agent: %v", err)
	}
	served := make(chan error, 1)
	go func() {
		served <- ServeSocket(t.Context(), local.RunDir, func(context.Context, Question) Answer { return Answer{Status: &api.Status{Node: "n1"}} })
	}()
	for local.Find(t.Context()) != nil {
		select {
		case err := <-served:
			t.Fatal(err)
		case <-time.After(time.Millisecond):
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || local.Node() != "n1" {
		t.Errorf("%s has the socket %v, %v", local.Node(), info, err)
	}
	if err := local.SetRequest(t.Context(), &api.Request{PodSelector: strings.Repeat("a", maxQuestion)}); err == nil {
		t.Error("a question past the limit was taken")
	}
	if _, err := local.Ask(t.Context(), Question{Kind: AskPlan}); err == nil {
		t.Error("an answer with no plan was taken for one")
	}
}

func TestOnlyAFreshReleaseFileCounts(t *testing.T) {
	started := time.Now().Add(-time.Minute)
	for touched, want := range map[time.Duration]bool{-time.Second: false, time.Second: true, time.Hour: false} {
		file := ReleaseFile{RunDir: t.TempDir()}
		if err := errors.Join(os.WriteFile(file.Path(), nil, 0o600), os.Chtimes(file.Path(), time.Time{}, started.Add(touched))); err != nil {
			t.Fatal(err)
		}
		if got := file.Take(started); got != want || file.Take(started) {
			t.Errorf("touched %s after the start: got %t, want %t and only once", touched, got, want)
		}
		if _, err := os.Stat(file.Path()); err == nil {
			t.Error("the file is still there")
		}
	}
}
