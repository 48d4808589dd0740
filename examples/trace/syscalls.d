/* How often each system call is made, and how long it takes.  cqct trace syscalls.d -- PROGRAM */
#pragma D option quiet

syscall:::entry { self->start = timestamp; }

syscall:::return /self->start/ {
	this->took = timestamp - self->start;
	@calls[probefunc] = count();
	@total[probefunc] = sum(this->took);
	@mean[probefunc] = avg(this->took);
	self->start = 0;
}

END { printa("%-20s %@8d calls %@12d ns %@9d ns each\n", @calls, @total, @mean); }
