package config

import (
	"strings"
	"testing"
)

func TestTurnsAreANumberOrAShare(t *testing.T) {
	for text, want := range map[string]int{"25%": 2, "1%": 1, "100%": 11, "50 %": 5, "3": 3, `"3"`: 3} {
		settings, err := Read("", strings.NewReader("turns: {atOnce: "+text+"}"))
		if got := settings.Turns.Limit(11); err != nil || got != want {
			t.Errorf("%s of 11 nodes: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"0", "0%", "101%", "-1", "half", "0.25", `""`} {
		if _, err := Read("", strings.NewReader("turns: {atOnce: "+text+"}")); err == nil || !strings.Contains(err.Error(), "turns.atOnce") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
