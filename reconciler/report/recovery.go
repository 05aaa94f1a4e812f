package report

// Recovery is what a cluster can be recovered from.
type Recovery struct{}

func (*Recovery) render(*page) {}
