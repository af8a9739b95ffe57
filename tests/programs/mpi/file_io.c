/* Two ranks write a file in every way there is, and read it back in the same ways. The Nth way moves N integers. */
#include "program.h"

static int data[16];
static MPI_Status status;
static MPI_Request request;

static void finish(void) { MPI_Wait(&request, MPI_STATUS_IGNORE); }

static void write_each_way(MPI_File file, MPI_Offset at) {
    SIZED(MPI_File_write)(file, data, 1, MPI_INT, &status);
    SIZED(MPI_File_write_at)(file, at, data, 2, MPI_INT, MPI_STATUS_IGNORE);
    SIZED(MPI_File_write_all)(file, data, 3, MPI_INT, &status);
    SIZED(MPI_File_write_at_all)(file, at, data, 4, MPI_INT, &status);
    SIZED(MPI_File_write_shared)(file, data, 5, MPI_INT, &status);
    SIZED(MPI_File_write_ordered)(file, data, 6, MPI_INT, &status);
    SIZED(MPI_File_iwrite)(file, data, 7, MPI_INT, &request), finish();
    SIZED(MPI_File_iwrite_at)(file, at, data, 8, MPI_INT, &request), finish();
    SIZED(MPI_File_iwrite_all)(file, data, 9, MPI_INT, &request), finish();
    SIZED(MPI_File_iwrite_at_all)(file, at, data, 10, MPI_INT, &request), finish();
    SIZED(MPI_File_iwrite_shared)(file, data, 11, MPI_INT, &request), finish();
    SIZED(MPI_File_write_all_begin)(file, data, 12, MPI_INT);
    MPI_File_write_all_end(file, data, &status);
    SIZED(MPI_File_write_at_all_begin)(file, at, data, 13, MPI_INT);
    MPI_File_write_at_all_end(file, data, &status);
    SIZED(MPI_File_write_ordered_begin)(file, data, 14, MPI_INT);
    MPI_File_write_ordered_end(file, data, &status);
}

static void read_each_way(MPI_File file, MPI_Offset at) {
    SIZED(MPI_File_read)(file, data, 1, MPI_INT, &status);
    SIZED(MPI_File_read_at)(file, at, data, 2, MPI_INT, MPI_STATUS_IGNORE);
    SIZED(MPI_File_read_all)(file, data, 3, MPI_INT, &status);
    SIZED(MPI_File_read_at_all)(file, at, data, 4, MPI_INT, &status);
    SIZED(MPI_File_read_shared)(file, data, 5, MPI_INT, &status);
    SIZED(MPI_File_read_ordered)(file, data, 6, MPI_INT, &status);
    SIZED(MPI_File_iread)(file, data, 7, MPI_INT, &request), finish();
    SIZED(MPI_File_iread_at)(file, at, data, 8, MPI_INT, &request), finish();
    SIZED(MPI_File_iread_all)(file, data, 9, MPI_INT, &request), finish();
    SIZED(MPI_File_iread_at_all)(file, at, data, 10, MPI_INT, &request), finish();
    SIZED(MPI_File_iread_shared)(file, data, 11, MPI_INT, &request), finish();
    SIZED(MPI_File_read_all_begin)(file, data, 12, MPI_INT);
    MPI_File_read_all_end(file, data, &status);
    SIZED(MPI_File_read_at_all_begin)(file, at, data, 13, MPI_INT);
    MPI_File_read_at_all_end(file, data, &status);
    SIZED(MPI_File_read_ordered_begin)(file, data, 14, MPI_INT);
    MPI_File_read_ordered_end(file, data, &status);
}

int main(int argc, char **argv) {
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Offset at = 1000 * (rank_in(WORLD) + 1);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_size(file, 1 << 14);
    MPI_File_preallocate(file, 1 << 15);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 0);
    MPI_File_set_info(file, MPI_INFO_ENV);
    write_each_way(file, at);
    MPI_File_sync(file);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    read_each_way(file, at);
    MPI_File_close(&file);
    MPI_Finalize();
    return 0;
}
