package api

import "strings"

// RollAnnotation has a roll's ID on its Lease, and a RollMark on each Node that it has reached.
const RollAnnotation = "nodeagent/roll"

// These take the boot's place in the mark of a node that the roll no longer waits for.
const (
	RollDone     = "done"
	RollReleased = "released"
)

// RollMark names the roll that last asked for a node's reboot, and the boot that was to end.
type RollMark struct{ ID, Boot string }

// RollMarkIn reads a Node's annotations.
func RollMarkIn(annotations map[string]string) (mark RollMark) {
	mark.ID, mark.Boot, _ = strings.Cut(annotations[RollAnnotation], " ")
	return mark
}

// Value is the annotation's.
func (m RollMark) Value() *string { return new(m.ID + " " + m.Boot) }

// IsOpen means that the roll has not seen the node back.
func (m RollMark) IsOpen() bool { return m.ID != "" && m.Boot != RollDone && m.Boot != RollReleased }
