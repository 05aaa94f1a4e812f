package offline

import "github.com/quorate/quorate/reconciler/internal/world"

// FitBackups forgets the listing of a snapshot folder that the files no longer name.
func (f *Fitted) FitBackups() {
	was, dir := f.Observed.Backups, world.BackupDir(f.Config, f.Observed.StateDir)
	if was == nil || was.Dir == dir {
		return
	}
	f.Observed.Backups = &world.Backups{Dir: dir, Defrags: was.Defrags, DefragsUnknown: was.DefragsUnknown}
	f.Assumptions = append(f.Assumptions, world.Problem{
		Code: Assumed, Message: "the snapshot folder " + dir + " was not observed; it is assumed to be empty and writable", Remedy: checkedLater,
	})
}
