package world

import (
	"maps"
	"slices"
)

// Action is a kind of step, named subject.verb. Scripts match on these values, so they never change.
type Action string

// The actions. docs/reference/commands.md says what each does.
const (
	ClusterBootstrap   Action = "cluster.bootstrap"
	MemberAdd          Action = "member.add"
	MemberPromote      Action = "member.promote"
	MemberAwait        Action = "member.await"
	MemberUpdate       Action = "member.update"
	MemberRemove       Action = "member.remove"
	MemberDefrag       Action = "member.defrag"
	MemberProve        Action = "member.prove"
	LeaderMove         Action = "leader.move"
	HostCommand        Action = "host.command"
	HostAwait          Action = "host.await"
	MaintainCancel     Action = "maintain.cancel"
	EtcdInstall        Action = "etcd.install"
	EtcdStart          Action = "etcd.start"
	EtcdRestart        Action = "etcd.restart"
	EtcdStop           Action = "etcd.stop"
	EtcdDisarm         Action = "etcd.disarm"
	EtcdClear          Action = "etcd.clear"
	DataDirQuarantine  Action = "datadir.quarantine"
	QuarantineMove     Action = "quarantine.move"
	QuarantinePurge    Action = "quarantine.purge"
	CertificateIssue   Action = "certificate.issue"
	CertificateRestore Action = "certificate.restore"
	TrustUpdate        Action = "trust.update"
	ClientUpdate       Action = "client.update"
	ClientReload       Action = "client.reload"
	ClientsAccept      Action = "clients.accept"
	SnapshotSave       Action = "snapshot.save"
	SnapshotDismiss    Action = "snapshot.dismiss"
	ClusterRecover     Action = "cluster.recover"
	RecoverySalvage    Action = "recovery.salvage"
	RecoveryPrepare    Action = "recovery.prepare"
	DataDirInstall     Action = "datadir.install"
	SubnetAllocate     Action = "subnet.allocate"
	SubnetRestore      Action = "subnet.restore"
	SubnetUpdate       Action = "subnet.update"
	SubnetRenumber     Action = "subnet.renumber"
	SubnetRelease      Action = "subnet.release"
	MachineRecord      Action = "machine.record"
	MachinePowerOff    Action = "machine.poweroff"
	NodeTaint          Action = "node.taint"
	NodeDelete         Action = "node.delete"
	MachinePowerOn     Action = "machine.poweron"
	MachineAwait       Action = "machine.await"
	NodeRestore        Action = "node.restore"
	MachineClear       Action = "machine.clear"
	MachineRetry       Action = "machine.retry"
	ClusterAccept      Action = "cluster.accept"
	CommitAccept       Action = "commit.accept"
	WritesAccept       Action = "writes.accept"
	ClusterForget      Action = "cluster.forget"
	NodeForget         Action = "node.forget"
)

// SnapshotVerify names the event of checking a snapshot before a recovery. No plan has it as a step.
const SnapshotVerify Action = "snapshot.verify"

// Traits is what all steps of one action have in common. The zero Traits is the most careful:
// an action that is missing from the table needs both consent and a grant.
type Traits struct {
	Lane    Lane
	Consent Consent
	// Harmless is true if the action takes nothing from a member that the cluster counts on. Every other action must pass the gate.
	// A cleanup is harmless, because it stops only an etcd that is no member.
	Harmless bool
	// Long steps take as long as the data is large, and do no harm if they are cut short. So an interrupt does not wait for them.
	Long     bool
	Deadline Deadline
}

var traits = map[Action]Traits{
	ClusterBootstrap:   {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	MemberAdd:          {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	MemberPromote:      {Lane: LaneMembership, Consent: ConsentNever, Harmless: true, Deadline: DeadlineJoin},
	MemberAwait:        {Lane: LaneMembership, Consent: ConsentNever, Harmless: true, Deadline: DeadlineJoin},
	MemberUpdate:       {Lane: LaneMembership, Consent: ConsentAlways},
	MemberRemove:       {Lane: LaneMembership, Consent: ConsentSometimes},
	MemberDefrag:       {Lane: LaneMembership, Consent: ConsentAlways, Long: true},
	MemberProve:        {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	LeaderMove:         {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	HostCommand:        {Lane: LaneMembership, Consent: ConsentAlways},
	HostAwait:          {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	MaintainCancel:     {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	EtcdInstall:        {Lane: LaneCleanup, Consent: ConsentNever, Harmless: true, Long: true},
	EtcdStart:          {Lane: LaneMembership, Consent: ConsentSometimes, Harmless: true},
	EtcdRestart:        {Lane: LaneMembership, Consent: ConsentAlways},
	EtcdStop:           {Lane: LaneMembership, Consent: ConsentAlways},
	EtcdDisarm:         {Lane: LaneCleanup, Consent: ConsentNever, Harmless: true},
	EtcdClear:          {Lane: LaneCleanup, Consent: ConsentSometimes, Harmless: true},
	DataDirQuarantine:  {Lane: LaneCleanup, Consent: ConsentAlways, Harmless: true},
	QuarantineMove:     {Lane: LaneCleanup, Consent: ConsentNever, Harmless: true},
	QuarantinePurge:    {Lane: LaneCleanup, Consent: ConsentAlways, Harmless: true},
	CertificateIssue:   {Lane: LaneCleanup, Consent: ConsentNever},
	CertificateRestore: {Lane: LaneCleanup, Consent: ConsentNever, Harmless: true},
	TrustUpdate:        {Lane: LaneCleanup, Consent: ConsentAlways, Harmless: true},
	ClientUpdate:       {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	ClientReload:       {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	ClientsAccept:      {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	SnapshotSave:       {Lane: LaneBackup, Consent: ConsentNever, Harmless: true, Long: true},
	SnapshotDismiss:    {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	ClusterRecover:     {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	RecoverySalvage:    {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true, Long: true},
	RecoveryPrepare:    {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true, Long: true},
	DataDirInstall:     {Lane: LaneMembership, Consent: ConsentNever, Harmless: true, Long: true},
	SubnetAllocate:     {Lane: LaneSubnets, Consent: ConsentNever, Harmless: true},
	SubnetRestore:      {Lane: LaneSubnets, Consent: ConsentNever, Harmless: true},
	SubnetUpdate:       {Lane: LaneSubnets, Consent: ConsentNever, Harmless: true},
	SubnetRenumber:     {Lane: LaneSubnets, Consent: ConsentAlways, Harmless: true},
	SubnetRelease:      {Lane: LaneSubnets, Consent: ConsentSometimes, Harmless: true},
	MachineRecord:      {Lane: LaneRemediation, Consent: ConsentNever, Harmless: true, Deadline: DeadlinePhase},
	MachinePowerOff:    {Lane: LaneRemediation, Consent: ConsentAlways, Deadline: DeadlinePhase},
	NodeTaint:          {Lane: LaneRemediation, Consent: ConsentAlways, Harmless: true, Deadline: DeadlinePhase},
	NodeDelete:         {Lane: LaneRemediation, Consent: ConsentAlways, Harmless: true, Deadline: DeadlinePhase},
	MachinePowerOn:     {Lane: LaneRemediation, Consent: ConsentNever, Harmless: true, Deadline: DeadlinePhase},
	MachineAwait:       {Lane: LaneRemediation, Consent: ConsentNever, Harmless: true, Deadline: DeadlinePhase},
	NodeRestore:        {Lane: LaneRemediation, Consent: ConsentNever, Harmless: true, Deadline: DeadlinePhase},
	MachineClear:       {Lane: LaneRemediation, Consent: ConsentNever, Harmless: true, Deadline: DeadlinePhase},
	MachineRetry:       {Lane: LaneMembership, Consent: ConsentNever, Harmless: true},
	ClusterAccept:      {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	CommitAccept:       {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	WritesAccept:       {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	ClusterForget:      {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
	NodeForget:         {Lane: LaneMembership, Consent: ConsentAlways, Harmless: true},
}

// Traits returns the action's row of the table.
func (a Action) Traits() Traits { return traits[a] }

// Actions returns every action that a step can have, sorted.
func Actions() []Action { return slices.Sorted(maps.Keys(traits)) }

// Lane is a sequence of steps that runs independently of the other lanes.
type Lane string

// The lanes. Each host has a cleanup lane and a remediation lane of its own.
const (
	LaneMembership  Lane = "membership"
	LaneCleanup     Lane = "cleanup"
	LaneSubnets     Lane = "subnets"
	LaneBackup      Lane = "backup"
	LaneRemediation Lane = "remediation"
)

// Consent says whether a person, or a watcher's policy, must agree to a step.
type Consent int

// With ConsentSometimes, the planner decides for each step.
const (
	ConsentAlways Consent = iota
	ConsentSometimes
	ConsentNever
)

// Deadline says what limits the time that a step may wait without progress.
type Deadline int

// The deadlines.
const (
	// DeadlineShort is the engine's own limit for something that should pass by itself.
	DeadlineShort Deadline = iota
	// DeadlineJoin is policy.joinTimeout.
	DeadlineJoin
	// DeadlinePhase is the deadline of the remediation's phase, which the planner enforces.
	DeadlinePhase
)
