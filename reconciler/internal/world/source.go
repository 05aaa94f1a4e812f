package world

// Problems with the files that a watcher follows. The last good files stay in force under each.
const (
	SourceInvalid     Code = "source-invalid"
	SourceBusy        Code = "source-busy"
	SourceMissing     Code = "source-missing"
	SourceUnreachable Code = "source-unreachable"
	SourceDamaged     Code = "source-damaged"
	CommitUnsigned    Code = "commit-unsigned"
	CommitBehind      Code = "commit-behind"
	HistoryRewritten  Code = "history-rewritten"
)
