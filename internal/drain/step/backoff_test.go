package step

import (
	"slices"
	"testing"
	"time"
)

func TestBackoffDoublesUpToItsLimitAndStartsOverAfterASuccess(t *testing.T) {
	b := Backoff{First: time.Second, Longest: 5 * time.Second}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	if !b.Retrying() {
		t.Error("it is not retrying after five failures")
	}
	b.Reset()
	if b.Retrying() {
		t.Error("it is still retrying after a success")
	}
	got = append(got, b.Next())
	want := []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second, time.Second}
	if !slices.Equal(got, want) {
		t.Errorf("the pauses are %v, want %v", got, want)
	}
}
