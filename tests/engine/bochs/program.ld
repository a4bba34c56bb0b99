/* A program as the firmware loads it: the address to call, all its sections, and then the request. */
SECTIONS {
    .program PROGRAM : {
        QUAD(serve)
        *(.text* .rodata* .data* .got* .bss*)
        request = .;
    }
    /DISCARD/ : { *(.eh_frame .comment .note*) }
}
