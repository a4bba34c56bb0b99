/* Running a model on a request from emulator.py. Every number is an int64_t, and bytes follow their count.
 * The file that includes this defines fenced, take, take_number, give and give_number. */

enum { MOST_OUTPUTS = 1024 };

/* Takes the rest of the request, and gives the reply. The status is that of starting the model. */
static void answer(net_context *model, int status) {
    const net_tensor *tensor;
    void *results[MOST_OUTPUTS];
    int threads = take_number(), i;
    size_t bytes;
    for (i = 0; net_input(model, i); i++) {
        void *data = take(&bytes);
        if (!status) status = net_set_shape(model, i, data, bytes / sizeof(int64_t));
        data = take(&bytes);
        net_bind_input(model, i, data, bytes);
    }
    if (!status) status = net_prepare(model);
    if (!status) status = net_set_threads(model, threads);
    if (!status) do {
        net_bind_arena(model, fenced(net_arena_bytes(model)), net_arena_bytes(model));
        for (i = 0; (tensor = net_output(model, i)); i++)
            net_bind_output(model, i, results[i] = fenced(tensor->capacity), tensor->capacity);
    } while ((status = net_run(model)) == NET_NEEDS_ROOM);
    net_set_threads(model, 1);

    give_number(status);
    if (status) give(net_error(model), strlen(net_error(model)));
    for (i = 0; !status && (tensor = net_output(model, i)); i++) {
        give(tensor->shape, tensor->rank * sizeof(int64_t));
        give(results[i], tensor->bytes);
    }
}
