package ib

// Run is one invocation of rxed run, or one test's fabric.
type Run struct {
	Token  string
	Strict bool
	// Only names the devices that the run can see; empty means all.
	Only []string
	// Private says that the daemon serves this run alone.
	Private bool
}

// Owner is the process that an object belongs to.
type Owner struct {
	PID     int
	Command string
	// Run is nil for a process that presented no known token.
	Run *Run
	// Vanished says that the process's memory has gone, and its objects are about to follow.
	Vanished bool
	// Call is the call that the process is waiting in, under --strict, and else nil.
	Call *Stack
}

// Severity returns what a finding about the owner's objects is worth. Work may
// be under way when a process ends, and its failure is then no mistake.
func (o *Owner) Severity(s Severity) Severity {
	if o.Vanished && s == SeverityError {
		return SeverityLog
	}
	return s
}

// Strict reports whether the owner asked to hear of code that passes by luck.
func (o *Owner) Strict() bool { return o.Run != nil && o.Run.Strict }
