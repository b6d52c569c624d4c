package traffic

import "time"

// Verdicts returns the latest for each entrance that is being watched, by name. It asks for no reading.
func (w *Watcher) Verdicts() map[string]Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	verdicts := make(map[string]Verdict, len(w.entrances))
	for name, entry := range w.entrances {
		// Nobody waits for an entrance that is no longer asked about, such as that of a pod that has gone.
		if entry.verdict.Drained || time.Since(entry.askedAt) < 2*time.Second {
			verdicts[name] = entry.verdict
		}
	}
	return verdicts
}
