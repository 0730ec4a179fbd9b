"""The loop that walks a table of calls, and the team of threads behind it, on libc and pthreads.

A table is a run of rows, in 64-bit words: kernel number, tasks, threads to use, the number of
arguments, and the arguments.

Each thread has a slot with a range of tasks. It takes from the front of its own, then from the
back of others'. A step ends when its tasks are done, not when its threads have come by, so a
worker that is asleep or descheduled delays nobody.
"""

from string import Template

from netweld.program.machine import Isa

# Byte offsets. Words that different threads write are two cache lines apart.
_TEAM = {"MUTEX": 0, "WAKE": 128, "THREADS": 256, "STOP": 264, "SLEEPERS": 272, "DONE": 384}
_SLOT = {"RANGE": 0, "KERNEL": 8, "ARGUMENTS": 16, "BASES": 24, "SCRATCH": 32, "STRIDE": 40}
_SLOT |= {"THREAD": 64, "TEAM": 72, "NUMBER": 80}
_SIZES = {"SLOTS": 512, "SLOT_BYTES": 128}
# A waiting thread offers its core to others now and then; a worker sleeps after about 1 ms.
_SPINS = {"YIELD_MASK": 1023, "SLEEP_AFTER": 32768}
# How many slots a worker looks into. The caller looks into all.
_VICTIMS = {"VICTIMS": 4}

_PAUSES = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}

_SOURCE = Template("""
$DECLARE_PAUSE
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @memset(ptr, i32, i64)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

define internal void @relax(i64 %spins) nounwind {
  %phase = and i64 %spins, $YIELD_MASK
  %due = icmp eq i64 %phase, $YIELD_MASK
  br i1 %due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret void
pause:
  $PAUSE
  ret void
}

define internal void @wake(ptr %team) nounwind {
  %wake = getelementptr i8, ptr %team, i64 $WAKE
  %sleepers = getelementptr i8, ptr %team, i64 $SLEEPERS
  call i32 @pthread_mutex_lock(ptr %team)
  store atomic i64 0, ptr %sleepers monotonic, align 8
  call i32 @pthread_cond_broadcast(ptr %wake)
  call i32 @pthread_mutex_unlock(ptr %team)
  ret void
}

; Runs what tasks it can claim. The step cannot end before they are reported, so whatever is read
; after the first claim belongs to that step.
define internal i64 @drain(ptr %team, i64 %me, i64 %victims) nounwind {
entry:
  %threads.at = getelementptr i8, ptr %team, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %slots = getelementptr i8, ptr %team, i64 $SLOTS
  br label %visit
visit:
  %turn = phi i64 [0, %entry], [%next.turn, %empty]
  %before = phi i64 [0, %entry], [%count, %empty]
  %unwrapped = add i64 %me, %turn
  %owner = urem i64 %unwrapped, %threads
  %slot = getelementptr [$SLOT_BYTES x i8], ptr %slots, i64 %owner
  %own = icmp eq i64 %turn, 0
  br label %look
look:
  %count = phi i64 [%before, %visit], [%count, %claim], [%counted, %work]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %begin = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %left = sub i64 %end, %begin
  %some = icmp sgt i64 %left, 0
  br i1 %some, label %claim, label %empty
claim:
  %rounded = add i64 %left, 1
  %taken = lshr i64 %rounded, 1
  %front.gone = add i64 %range, %taken
  %taken.high = shl i64 %taken, 32
  %back.gone = sub i64 %range, %taken.high
  %rest = select i1 %own, i64 %front.gone, i64 %back.gone
  %exchange = cmpxchg ptr %slot, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue {i64, i1} %exchange, 1
  br i1 %won, label %prepare, label %look
prepare:
  %scratch.at = getelementptr i8, ptr %slot, i64 $SCRATCH
  %stride.at = getelementptr i8, ptr %slot, i64 $STRIDE
  %all.scratch = load ptr, ptr %scratch.at
  %stride = load i64, ptr %stride.at
  %skipped = mul i64 %stride, %me
  %scratch = getelementptr i8, ptr %all.scratch, i64 %skipped
  %fresh = icmp eq i64 %count, 0
  br i1 %fresh, label %reset, label %work
reset:
  store i64 -1, ptr %scratch
  br label %work
work:
  %kernel.at = getelementptr i8, ptr %slot, i64 $KERNEL
  %arguments.at = getelementptr i8, ptr %slot, i64 $ARGUMENTS
  %bases.at = getelementptr i8, ptr %slot, i64 $BASES
  %kernel = load ptr, ptr %kernel.at
  %arguments = load ptr, ptr %arguments.at
  %bases = load ptr, ptr %bases.at
  %back = sub i64 %end, %taken
  %first = select i1 %own, i64 %begin, i64 %back
  %last = add i64 %first, %taken
  call void %kernel(ptr %arguments, ptr %bases, i64 %first, i64 %last, ptr %scratch)
  %counted = add i64 %count, %taken
  br label %look
empty:
  %next.turn = add i64 %turn, 1
  %more = icmp ult i64 %next.turn, %victims
  br i1 %more, label %visit, label %finished
finished:
  ret i64 %count
}

define internal ptr @worker(ptr %slot) nounwind {
entry:
  %team.at = getelementptr i8, ptr %slot, i64 $TEAM
  %me.at = getelementptr i8, ptr %slot, i64 $NUMBER
  %team = load ptr, ptr %team.at
  %me = load i64, ptr %me.at
  %threads.at = getelementptr i8, ptr %team, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %few = icmp ult i64 %threads, $VICTIMS
  %victims = select i1 %few, i64 %threads, i64 $VICTIMS
  %wake = getelementptr i8, ptr %team, i64 $WAKE
  %stop.at = getelementptr i8, ptr %team, i64 $STOP
  %sleepers = getelementptr i8, ptr %team, i64 $SLEEPERS
  %done = getelementptr i8, ptr %team, i64 $DONE
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %work], [0, %report], [%spun, %idle], [0, %awake]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %begin = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %some = icmp ult i64 %begin, %end
  br i1 %some, label %work, label %idle
work:
  %count = call i64 @drain(ptr %team, i64 %me, i64 %victims)
  %none = icmp eq i64 %count, 0
  br i1 %none, label %look, label %report
report:
  atomicrmw add ptr %done, i64 %count release
  br label %look
idle:
  call void @relax(i64 %spins)
  %spun = add i64 %spins, 1
  %patient = icmp ult i64 %spun, $SLEEP_AFTER
  br i1 %patient, label %look, label %tired
tired:
  call i32 @pthread_mutex_lock(ptr %team)
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %stopping = icmp ne i64 %stop, 0
  br i1 %stopping, label %exit, label %sleep
sleep:
  store atomic i64 1, ptr %sleepers monotonic, align 8
  call i32 @pthread_cond_wait(ptr %wake, ptr %team)
  br label %awake
awake:
  call i32 @pthread_mutex_unlock(ptr %team)
  br label %look
exit:
  call i32 @pthread_mutex_unlock(ptr %team)
  ret ptr null
}

; A team of `threads`, the caller among them, or null. A worker that cannot start is not missed.
define ptr @netweld_team_create(i64 %threads) nounwind {
entry:
  %slot.bytes = mul i64 %threads, $SLOT_BYTES
  %bytes = add i64 %slot.bytes, $SLOTS
  %team = call ptr @aligned_alloc(i64 128, i64 %bytes)
  %failed = icmp eq ptr %team, null
  br i1 %failed, label %finished, label %prepare
prepare:
  call ptr @memset(ptr %team, i32 0, i64 %bytes)
  %wake = getelementptr i8, ptr %team, i64 $WAKE
  %threads.at = getelementptr i8, ptr %team, i64 $THREADS
  %slots = getelementptr i8, ptr %team, i64 $SLOTS
  call i32 @pthread_mutex_init(ptr %team, ptr null)
  call i32 @pthread_cond_init(ptr %wake, ptr null)
  store i64 %threads, ptr %threads.at
  br label %next
next:
  %number = phi i64 [1, %prepare], [%following, %start]
  %more = icmp slt i64 %number, %threads
  br i1 %more, label %start, label %finished
start:
  %slot = getelementptr [$SLOT_BYTES x i8], ptr %slots, i64 %number
  %thread.at = getelementptr i8, ptr %slot, i64 $THREAD
  %team.at = getelementptr i8, ptr %slot, i64 $TEAM
  %number.at = getelementptr i8, ptr %slot, i64 $NUMBER
  store ptr %team, ptr %team.at
  store i64 %number, ptr %number.at
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @worker, ptr %slot)
  %started = icmp eq i32 %error, 0
  %handle = load i64, ptr %thread.at
  %joinable = select i1 %started, i64 %handle, i64 0
  store i64 %joinable, ptr %thread.at
  %following = add i64 %number, 1
  br label %next
finished:
  ret ptr %team
}

define void @netweld_team_destroy(ptr %team) nounwind {
entry:
  %stop.at = getelementptr i8, ptr %team, i64 $STOP
  %threads.at = getelementptr i8, ptr %team, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %slots = getelementptr i8, ptr %team, i64 $SLOTS
  store atomic i64 1, ptr %stop.at monotonic, align 8
  call void @wake(ptr %team)
  br label %next
next:
  %number = phi i64 [1, %entry], [%following, %check], [%following, %join]
  %more = icmp slt i64 %number, %threads
  br i1 %more, label %check, label %finished
check:
  %thread.at = getelementptr [$SLOT_BYTES x i8], ptr %slots, i64 %number, i64 $THREAD
  %thread = load i64, ptr %thread.at
  %following = add i64 %number, 1
  %absent = icmp eq i64 %thread, 0
  br i1 %absent, label %next, label %join
join:
  call i32 @pthread_join(i64 %thread, ptr null)
  br label %next
finished:
  call void @free(ptr %team)
  ret void
}

define internal void @share(ptr %team, i64 %width, i64 %tasks, ptr %kernel, ptr %arguments,
                            ptr %bases, ptr %scratch, i64 %stride) nounwind {
entry:
  %slots = getelementptr i8, ptr %team, i64 $SLOTS
  %done = getelementptr i8, ptr %team, i64 $DONE
  %sleepers.at = getelementptr i8, ptr %team, i64 $SLEEPERS
  store atomic i64 0, ptr %done monotonic, align 8
  br label %publish
publish:
  %remaining = phi i64 [%width, %entry], [%number, %publish]
  %end = phi i64 [%tasks, %entry], [%begin, %publish]
  %number = sub i64 %remaining, 1
  %scaled = mul i64 %tasks, %number
  %begin = udiv i64 %scaled, %width
  %slot = getelementptr [$SLOT_BYTES x i8], ptr %slots, i64 %number
  %kernel.at = getelementptr i8, ptr %slot, i64 $KERNEL
  %arguments.at = getelementptr i8, ptr %slot, i64 $ARGUMENTS
  %bases.at = getelementptr i8, ptr %slot, i64 $BASES
  %scratch.at = getelementptr i8, ptr %slot, i64 $SCRATCH
  %stride.at = getelementptr i8, ptr %slot, i64 $STRIDE
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store ptr %bases, ptr %bases.at
  store ptr %scratch, ptr %scratch.at
  store i64 %stride, ptr %stride.at
  %end.high = shl i64 %end, 32
  %range = or i64 %end.high, %begin
  store atomic i64 %range, ptr %slot release, align 8
  %published = icmp eq i64 %number, 0
  br i1 %published, label %alert, label %publish
alert:
  %sleepers = load atomic i64, ptr %sleepers.at monotonic, align 8
  %all.awake = icmp eq i64 %sleepers, 0
  br i1 %all.awake, label %work, label %rouse
rouse:
  call void @wake(ptr %team)
  br label %work
work:
  %count = call i64 @drain(ptr %team, i64 0, i64 %width)
  %expected = sub i64 %tasks, %count
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spun, %idle]
  %reported = load atomic i64, ptr %done acquire, align 8
  %complete = icmp eq i64 %reported, %expected
  br i1 %complete, label %finished, label %idle
idle:
  call void @relax(i64 %spins)
  %spun = add i64 %spins, 1
  br label %wait
finished:
  ret void
}

; Without a team, the caller does everything. `stride` is the size of one thread's scratch memory.
define void @netweld_walk(ptr %team, ptr %table, i64 %rows, ptr %kernels, ptr %bases,
                          ptr %scratch, i64 %stride) nounwind {
entry:
  %alone = icmp eq ptr %team, null
  br label %next
next:
  %row = phi ptr [%table, %entry], [%following, %solo], [%following, %together]
  %left = phi i64 [%rows, %entry], [%fewer, %solo], [%fewer, %together]
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %step, label %finished
step:
  %tasks.at = getelementptr i64, ptr %row, i64 1
  %width.at = getelementptr i64, ptr %row, i64 2
  %words.at = getelementptr i64, ptr %row, i64 3
  %arguments = getelementptr i64, ptr %row, i64 4
  %number = load i64, ptr %row
  %tasks = load i64, ptr %tasks.at
  %width = load i64, ptr %width.at
  %words = load i64, ptr %words.at
  %following = getelementptr i64, ptr %arguments, i64 %words
  %fewer = sub i64 %left, 1
  %kernel.at = getelementptr ptr, ptr %kernels, i64 %number
  %kernel = load ptr, ptr %kernel.at
  %narrow = icmp slt i64 %width, 2
  %unshared = or i1 %alone, %narrow
  br i1 %unshared, label %solo, label %together
solo:
  store i64 -1, ptr %scratch
  call void %kernel(ptr %arguments, ptr %bases, i64 0, i64 %tasks, ptr %scratch)
  br label %next
together:
  %threads.at = getelementptr i8, ptr %team, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %short = icmp slt i64 %threads, %width
  %used = select i1 %short, i64 %threads, i64 %width
  call void @share(ptr %team, i64 %used, i64 %tasks, ptr %kernel, ptr %arguments,
                   ptr %bases, ptr %scratch, i64 %stride)
  br label %next
finished:
  ret void
}
""")


def pool_module(isa: Isa) -> str:
    declaration, pause = _PAUSES[isa.architecture]
    constants = _TEAM | _SLOT | _SIZES | _SPINS | _VICTIMS
    return _SOURCE.substitute(constants, DECLARE_PAUSE=declaration, PAUSE=pause)
