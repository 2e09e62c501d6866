import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Drives the server that libpq's environment variables name. It holds the coins of conftest.py. */
public class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        Map<String, String> env = System.getenv();
        String url = "jdbc:postgresql://" + env.get("PGHOST") + ":" + env.get("PGPORT") + "/" + env.get("PGDATABASE");
        try (Connection connection = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
            expect(true, connection.isValid(5));
            connection.setTransactionIsolation(Connection.TRANSACTION_SERIALIZABLE);
            expect(Connection.TRANSACTION_SERIALIZABLE, connection.getTransactionIsolation());
            probabilities(connection);
            typedValues(connection);
            metadata(connection);
            timeout(connection, arguments[0]);
            portalInTransaction(connection);
        }
    }

    static void probabilities(Connection connection) throws SQLException {
        PreparedStatement query = connection.prepareStatement("SELECT name FROM coin WHERE side = ? AND id = ?");
        query.setString(1, "H");
        query.setInt(2, 1);
        expect("std_error", query.getMetaData().getColumnName(3));
        ResultSet rows = query.executeQuery();
        expect(true, rows.next() && Math.abs(rows.getDouble("probability") - 0.75) < 0.1);
    }

    /** The driver names the statement and switches to binary after five runs. */
    static void typedValues(Connection connection) throws SQLException {
        connection.createStatement().execute(
            "CREATE TABLE sale (id INT, price NUMERIC(9, 2), weight FLOAT8, day DATE, at TIMESTAMP, paid BOOLEAN)");
        PreparedStatement insert = connection.prepareStatement("INSERT INTO sale VALUES (?, ?, ?, ?, ?, ?)");
        PreparedStatement select = connection.prepareStatement("SELECT * FROM sale WHERE id = ?");
        for (int id = 0; id < 8; id++) {
            List<Object> sale = List.of(id, new BigDecimal("-10050.25"), 0.1, java.sql.Date.valueOf("2024-02-29"),
                Timestamp.valueOf("2024-02-29 23:59:58.125"), true);
            for (int column = 1; column <= sale.size(); column++) insert.setObject(column, sale.get(column - 1));
            insert.addBatch();
            expect(1, insert.executeBatch()[0]);
            select.setInt(1, id);
            ResultSet rows = select.executeQuery();
            expect(true, rows.next());
            for (int column = 1; column <= sale.size(); column++) expect(sale.get(column - 1), rows.getObject(column));
        }
    }

    static void metadata(Connection connection) throws SQLException {
        DatabaseMetaData database = connection.getMetaData();
        expect(List.of("coin", "sale"), column(database.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        expect(List.of("int8", "varchar", "text"), column(database.getColumns(null, "public", "coin", "%"), "TYPE_NAME"));
        expect(List.of("id"), column(database.getPrimaryKeys(null, "public", "coin"), "COLUMN_NAME"));
        expect(List.of("name", "id", "id"), column(database.getIndexInfo(null, "public", "coin", false, false), "COLUMN_NAME"));
        expect(List.of(), column(database.getImportedKeys(null, "public", "coin"), "FK_NAME"));
        expect(List.of(), column(database.getExportedKeys(null, "public", "coin"), "FK_NAME"));
        expect(true, column(database.getTypeInfo(), "TYPE_NAME").contains("int8"));
        connection.createStatement().execute("CREATE TABLE trip (span INTERVAL)");
        expect(List.of("interval"), column(database.getColumns(null, "public", "trip", "%"), "TYPE_NAME"));
        expect(true, column(database.getSchemas(), "TABLE_SCHEM").contains(connection.getSchema()));
    }

    static void timeout(Connection connection, String endless) throws SQLException {
        Statement statement = connection.createStatement();
        statement.setQueryTimeout(1);
        try {
            statement.execute(endless);
            throw new AssertionError("the statement was not cancelled");
        } catch (SQLException error) {
            expect("57014", error.getSQLState());
        }
    }

    static void portalInTransaction(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(3);
        ResultSet rows = statement.executeQuery("SELECT id FROM sale ORDER BY id");
        connection.createStatement().execute("DELETE FROM sale");
        expect(List.of("0", "1", "2", "3", "4", "5", "6", "7"), column(rows, "id"));
        connection.rollback();
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(name));
        return values;
    }

    static void expect(Object expected, Object found) {
        if (!expected.equals(found)) throw new AssertionError("expected " + expected + " but found " + found);
    }
}
