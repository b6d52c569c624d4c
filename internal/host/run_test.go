package host

import "testing"

func TestSystemdExpandsNothingInAnArgument(t *testing.T) {
	var got []Command
	for _, p := range oneShot("", []string{"/usr/bin/wall", "${HOME} $PATH"}) {
		if p.Name == "ExecStart" {
			got = p.Value.Value().([]Command)
		}
	}
	if len(got) != 1 || len(got[0].Args) != 2 || got[0].Args[1] != "$${HOME} $$PATH" {
		t.Errorf("got %v", got)
	}
}
