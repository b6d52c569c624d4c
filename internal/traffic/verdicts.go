package traffic

// Verdicts returns the latest for each gate that is being watched, by name. It asks for no reading.
func (w *Watcher) Verdicts() map[string]Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	verdicts := make(map[string]Verdict, len(w.gates))
	for name, entry := range w.gates {
		verdicts[name] = entry.verdict
	}
	return verdicts
}
