/* Parallel HDF5: ranks write interleaved columns of a grid, and each reads all of it back. */
#include "../bindings/check.h"

#include <hdf5.h>

enum { ROWS = 120, COLUMNS = 40 };

static double cell(int row, int column) {
    return row * 1000.0 + column;
}

static hid_t transfer_list(H5FD_mpio_xfer_t mode) {
    hid_t list = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_dxpl_mpio(list, mode);
    return list;
}

static void write_grid(hid_t file, const char *name, int chunked, H5FD_mpio_xfer_t mode) {
    static double values[ROWS][COLUMNS];
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            values[row][column] = cell(row, column * ranks + rank);

    hsize_t whole[] = {ROWS, COLUMNS * ranks}, part[] = {ROWS, COLUMNS}, chunk[] = {50, 30};
    hsize_t first[] = {0, rank}, stride[] = {1, ranks};
    hid_t in_file = H5Screate_simple(2, whole, NULL), in_memory = H5Screate_simple(2, part, NULL);
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE), transfer = transfer_list(mode);
    if (chunked)
        H5Pset_chunk(creation, 2, chunk);
    hid_t set = H5Dcreate(file, name, H5T_NATIVE_DOUBLE, in_file, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, first, stride, part, NULL);
    CHECK(H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, values) >= 0);
    H5Dclose(set);
    H5Pclose(transfer);
    H5Pclose(creation);
    H5Sclose(in_memory);
    H5Sclose(in_file);
}

static void check_grid(hid_t file, const char *name, hid_t transfer) {
    int width = COLUMNS * ranks;
    double *values = calloc(ROWS * width, sizeof(double));
    hid_t set = H5Dopen(file, name, H5P_DEFAULT);
    CHECK(H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, transfer, values) >= 0);
    for (int at = 0; at < ROWS * width; at++)
        CHECK(values[at] == cell(at / width, at % width));
    H5Dclose(set);
    free(values);
}

static void check_file(hid_t access, hid_t transfer) {
    hid_t file = H5Fopen("grid.h5", H5F_ACC_RDONLY, access);
    check_grid(file, "plain", transfer);
    check_grid(file, "chunked", transfer);
    check_grid(file, "independent", transfer);
    CHECK(H5Fclose(file) >= 0);
}

int main(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int len;
    begin(MPI_THREAD_MULTIPLE);

    hid_t access = H5Pcreate(H5P_FILE_ACCESS), collective = transfer_list(H5FD_MPIO_COLLECTIVE);
    H5Pset_fapl_mpio(access, WORLD, MPI_INFO_NULL);
    H5Pset_coll_metadata_write(access, 1);
    hid_t file = H5Fcreate("grid.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    write_grid(file, "plain", 0, H5FD_MPIO_COLLECTIVE);
    write_grid(file, "chunked", 1, H5FD_MPIO_COLLECTIVE);
    write_grid(file, "independent", 0, H5FD_MPIO_INDEPENDENT);
    CHECK(H5Fclose(file) >= 0);

    check_file(access, collective);
    if (rank == 0) {
        /* HDF5's serial driver judges the file without any help from MPI. */
        check_file(H5P_DEFAULT, H5P_DEFAULT);
        MPI_Get_library_version(library, &len);
        puts(library);
    }
    H5Pclose(collective);
    H5Pclose(access);
    return finish();
}
