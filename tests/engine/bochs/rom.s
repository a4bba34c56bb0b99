# The firmware. It enters 64-bit mode, turns AVX-512 on, and then runs whatever program the disk holds, again and again.
# There are no interrupt handlers, so any fault stops the machine.

    .set ROM, 0xF0000
    .set PRESENT_WRITABLE_USED, 0x63
    .set LARGE, 0x80
    .set DISK_DATA, 0x1F0
    .set DISK_STATUS, 0x1F7

    .macro port number, value
    mov $\number, %dx
    mov \value, %al
    out %al, %dx
    .endm

    .code16
start:
    lgdtl %cs:segments - start
    mov $level4, %eax
    mov %eax, %cr3
    mov $0x40620, %eax          # PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
    mov %eax, %cr4
    mov $0xC0000080, %ecx       # EFER
    mov $0x100, %eax            # LME
    xor %edx, %edx
    wrmsr
    mov $0x80000023, %eax       # PE, MP, NE, PG
    mov %eax, %cr0
    ljmpl $8, $long_mode

    .code64
long_mode:
    lidt no_handlers
    xor %ecx, %ecx
    mov $0xE7, %eax             # x87, SSE, AVX, and the three parts of AVX-512's state
    xsetbv
    mov $PROGRAM, %esp

# The debugger stops here. It finds the reply's length in rax, and puts the count of sectors to read in rbx.
wait:
    xchg %bx, %bx
    port 0x1F6, $0x40           # The first disk, by block number
    port 0x1F2, %bh
    port 0x1F2, %bl
    .irp number, 0x1F3, 0x1F3, 0x1F4, 0x1F4, 0x1F5, 0x1F5
    port \number, $0
    .endr
    port DISK_STATUS, $0x24     # READ SECTORS EXT
    mov $PROGRAM, %edi
sector:
    mov $DISK_STATUS, %dx
    in %dx, %al
    test $8, %al                # DRQ
    jz sector
    mov $DISK_DATA, %dx
    mov $128, %ecx
    rep insl
    dec %ebx
    jnz sector
    mov $PROGRAM, %eax
    call *(%rax)
    jmp wait

segments:
    .word 15
    .long segments
    .org segments + 8
    .quad 0x00209B0000000000    # 64-bit code
no_handlers:
    .fill 10

# Each address is its own. Those below HEAP are always there, and the program maps the rest, a small page at a time.
    .balign 4096
level4:
    .quad level3 + PRESENT_WRITABLE_USED
    .balign 4096, 0
level3:
    .quad level2 + PRESENT_WRITABLE_USED
    .balign 4096, 0
level2:
    .rept MEMORY >> 21
    .set n, (. - level2) / 8
    .if n < HEAP >> 21
    .quad (n << 21) + LARGE + PRESENT_WRITABLE_USED
    .else
    .quad PAGE_TABLES + 4096 * n + PRESENT_WRITABLE_USED
    .endif
    .endr

    .org 0xFFF0
    .code16
    ljmp $ROM >> 4, $0
    .org 0x10000
